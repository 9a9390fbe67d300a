//! One `leveret server`, across its restarts.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::Value;

use super::process::launched;
use super::{Client, Outcome, PATIENCE, Process, eventually, leveret, run};

pub const SECRET: &str = "a secret that is only for these tests";

/// Changes to its fields take effect at the next start.
pub struct Node {
    pub name: String,
    pub amqp: SocketAddr,
    pub http: SocketAddr,
    pub cluster: SocketAddr,
    pub home: PathBuf,
    pub data_dir: PathBuf,
    /// Beat the name and addresses above, which are given as variables.
    pub flags: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    /// A command to run the node under, such as `nsenter`.
    pub launcher: Vec<String>,
    /// The default user's name, and also the password.
    pub user: &'static str,
    process: Option<Process>,
    earlier_logs: String,
}

/// A queue as the management API shows it.
#[derive(Clone, Debug, Deserialize)]
pub struct Queue {
    pub name: String,
    #[serde(rename = "node")]
    pub leader: String,
    #[serde(rename = "slave_nodes")]
    pub mirrors: Vec<String>,
    #[serde(rename = "synchronised_slave_nodes")]
    pub synced: Vec<String>,
    /// `None` while the queue is down.
    pub messages: Option<u64>,
}

impl Queue {
    /// Whether it runs, with just so many copies and all of them in sync.
    pub fn has_copies(&self, copies: usize) -> bool {
        self.messages.is_some() && self.mirrors.len() + 1 == copies && self.synced == self.mirrors
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.leader == node || self.mirrors.iter().any(|mirror| mirror == node)
    }
}

/// Folders too, and at any depth.
pub fn files_under(path: &std::path::Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    entries.flat_map(|entry| files_under(&entry.path())).chain([path.to_owned()]).collect()
}

fn escaped(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

impl Node {
    pub(super) fn new(name: String, home: PathBuf, [amqp, http, cluster]: [SocketAddr; 3]) -> Self {
        Self {
            data_dir: home.join(&name),
            name,
            amqp,
            http,
            cluster,
            home,
            flags: Vec::new(),
            variables: Vec::new(),
            launcher: Vec::new(),
            user: "guest",
            process: None,
            earlier_logs: String::new(),
        }
    }

    pub fn command(&self) -> Command {
        let mut command = launched(&self.launcher, &self.home);
        command.arg("server").args(&self.flags).env("LEVERET_DATA_DIR", &self.data_dir).envs([
            ("LEVERET_NODE_NAME", self.name.clone()),
            ("LEVERET_AMQP_LISTEN", self.amqp.to_string()),
            ("LEVERET_HTTP_LISTEN", self.http.to_string()),
            ("LEVERET_CLUSTER_LISTEN", self.cluster.to_string()),
            ("LEVERET_DEFAULT_USER", self.user.into()),
            ("LEVERET_DEFAULT_PASS", self.user.into()),
        ]);
        command.envs(self.variables.clone());
        command
    }

    /// Gives the node a file of settings, in place of its flags.
    pub fn configure(&mut self, text: &str) {
        let path = self.home.join(format!("{}-leveret.conf", self.name));
        std::fs::write(&path, text).unwrap();
        self.flags = vec![format!("--config={}", path.display())];
    }

    /// Resident bytes that no file backs. Linux only, as is `descriptors`.
    pub fn memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"));
        kibibytes.unwrap().parse::<u64>().unwrap() << 10
    }

    /// What each open descriptor stands for.
    pub fn descriptors(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap();
        entries.filter_map(|entry| entry.ok()?.path().read_link().ok()).collect()
    }

    /// Does not wait for the node, which may need others first.
    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "{} runs already", self.name);
        self.process = Some(Process::spawn(&mut self.command()));
    }

    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.await_ready();
    }

    #[track_caller]
    pub fn await_ready(&mut self) {
        eventually(&format!("{} is ready", self.name), || self.has_exited() || self.is_ready());
        assert!(!self.has_exited(), "{} has exited", self.name);
    }

    pub fn is_ready(&self) -> bool {
        self.request(None, "GET", "health/checks/ready-to-serve-clients", "").0 == 200
    }

    /// Whether it has ended by itself.
    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.exit().is_some())
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the node does not run").id()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.iter_mut().for_each(|process| process.signal(signal));
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        let outcome = self.process.as_mut().expect("the node does not run").finish();
        self.process = None;
        self.earlier_logs += &format!("{}(exit code {:?})\n", outcome.stderr, outcome.code);
        outcome
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        assert_eq!(self.finish().code, None, "{} had exited by itself", self.name);
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.finish().code, Some(0), "{} did not stop cleanly", self.name);
    }

    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    pub fn wipe(&mut self) {
        assert!(self.process.is_none(), "{} still runs", self.name);
        std::fs::remove_dir_all(&self.data_dir).unwrap();
    }

    /// Of all its runs.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("{} logs '{text}'", self.name), || self.log().contains(text));
    }

    #[track_caller]
    pub fn ctl(&self, arguments: &[&str]) -> Outcome {
        run(leveret(&self.home).arg("ctl").args(arguments).env("LEVERET_DATA_DIR", &self.data_dir))
    }

    #[track_caller]
    pub fn set_policy(&self, name: &str, pattern: &str, definition: &str) {
        self.ctl(&["set_policy", name, pattern, definition]).success();
    }

    /// `login` is `user:password`, and `path` follows `/api/`. Status 0 means no answer.
    pub fn request(&self, login: Option<&str>, method: &str, path: &str, body: &str) -> (u16, Value) {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = ureq::Agent::from(config.timeout_global(Some(PATIENCE / 2)).build());
        let url = format!("http://{}/api/{path}", self.http);
        let mut request = ureq::http::Request::builder().method(method).uri(url);
        if let Some(login) = login {
            request = request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(login)));
        }
        agent.run(request.body(body).unwrap()).map_or((0, Value::Null), |mut response| {
            (response.status().as_u16(), response.body_mut().read_json().unwrap_or_default())
        })
    }

    /// A request by the default user.
    pub fn api(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        self.request(Some(&format!("{0}:{0}", self.user)), method, path, body)
    }

    pub fn queue_in(&self, vhost: &str, name: &str) -> Option<Queue> {
        let path = format!("queues/{}/{}", escaped(vhost), escaped(name));
        serde_json::from_value(self.api("GET", &path, "").1).ok()
    }

    pub fn queue(&self, name: &str) -> Option<Queue> {
        self.queue_in("/", name)
    }

    pub fn queues(&self) -> Option<Vec<Queue>> {
        serde_json::from_value(self.api("GET", "queues", "").1).ok()
    }

    #[track_caller]
    pub fn await_queue(&self, name: &str, what: &str, holds: impl Fn(&Queue) -> bool) -> Queue {
        let mut found = None;
        eventually(&format!("{name} {what}"), || {
            found = self.queue(name).filter(&holds);
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn await_copies(&self, name: &str, copies: usize) -> Queue {
        self.await_queue(name, &format!("has {copies} copies in sync"), |queue| queue.has_copies(copies))
    }

    /// `login` is `user:password`.
    pub fn url_as(&self, login: &str, vhost: &str) -> String {
        format!("amqp://{login}@{}/{}", self.amqp, escaped(vhost))
    }

    pub fn url(&self) -> String {
        self.url_as(&format!("{0}:{0}", self.user), "/")
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(&self.url()).unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- {} ----\n{}", self.name, lines[lines.len().saturating_sub(150)..].join("\n"));
        }
    }
}
