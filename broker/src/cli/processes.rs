//! A cluster of real `leveret server` processes, which stop when it is dropped.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::distr::{Alphanumeric, SampleString};
use rustix::process::{Pid, Signal, kill_process};

use super::interrupt;
use super::layout::Layout;
use super::management::Management;
use crate::config::SETTINGS;

pub const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(15);

pub struct Processes {
    pub layout: Layout,
    executable: PathBuf,
    secret_file: PathBuf,
    children: Vec<Option<Child>>,
    /// More options for each node.
    arguments: Vec<Vec<String>>,
}

impl Processes {
    /// Starts every node, and waits until all serve clients.
    pub fn launch(layout: Layout) -> Result<Self> {
        Self::launch_with(layout, Vec::new())
    }

    pub fn launch_with(layout: Layout, arguments: Vec<Vec<String>>) -> Result<Self> {
        let nodes = 0..layout.nodes.len();
        let secret_file = layout.folder.join("cluster-secret");
        create_secret(&secret_file).with_context(|| format!("cannot write {}", secret_file.display()))?;
        let children = nodes.clone().map(|_| None).collect();
        let mut processes =
            Self { layout, executable: std::env::current_exe()?, secret_file, children, arguments };
        nodes.clone().try_for_each(|node| processes.start(node))?;
        nodes.clone().try_for_each(|node| processes.await_ready(node))?;
        Ok(processes)
    }

    pub fn start(&mut self, index: usize) -> Result<()> {
        let node = &self.layout.nodes[index];
        if let Some(pid) = self.pid(index) {
            bail!("{} is running already, as process {pid}", node.name);
        }
        check_ports(&self.layout, index)?;
        let log = File::options().create(true).append(true).open(self.layout.file(index, "log"))?;
        let mut command = Command::new(&self.executable);
        command
            .args(["server", "--node-name", &node.name])
            .arg("--data-dir")
            .arg(self.layout.data_dir(index));
        for (kind, address) in node.listeners() {
            command.args([format!("--{kind}-listen"), address.to_string()]);
        }
        command.args(["--peers", &self.layout.peers()]).arg("--cluster-secret-file").arg(&self.secret_file);
        command.args(self.arguments.get(index).into_iter().flatten());
        // These describe some other node.
        command.env_remove("LEVERET_CONFIG");
        for setting in SETTINGS.iter().filter(|setting| setting.name != "log") {
            command.env_remove(setting.variable());
        }
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let child = child.with_context(|| format!("cannot run {}", self.executable.display()))?;
        let pid = self.children[index].insert(child).id();
        Ok(fs::write(self.layout.file(index, "pid"), format!("{pid}\n"))?)
    }

    /// Fails as soon as any node exits, since this one may be waiting for it.
    pub fn await_ready(&mut self, node: usize) -> Result<()> {
        let management = self.management(node);
        let log = self.layout.file(node, "log");
        let what = format!("{} to be ready (its log is {})", self.layout.nodes[node].name, log.display());
        interrupt::wait_for(&what, START_LIMIT, || self.check_alive().map(|()| management.check_ready()))
    }

    pub fn management(&self, node: usize) -> Management {
        Management::new(&self.layout.nodes[node].http.into())
    }

    pub fn pid(&self, node: usize) -> Option<u32> {
        self.children[node].as_ref().map(Child::id)
    }

    /// Sends SIGKILL, and returns when the process is gone.
    pub fn kill(&mut self, node: usize) -> Result<()> {
        if let Some(child) = &mut self.children[node] {
            child.kill()?;
            child.wait()?;
            self.forget(node);
        }
        Ok(())
    }

    /// Sends SIGTERM, and returns when the process is gone.
    pub fn stop(&mut self, node: usize) -> Result<()> {
        self.signal(node, Signal::TERM)?;
        if let Some(child) = &mut self.children[node] {
            let what = format!("{} to stop", self.layout.nodes[node].name);
            interrupt::wait_for(&what, STOP_LIMIT, || Ok(child.try_wait()?.context("it is still running")))?;
            self.forget(node);
        }
        Ok(())
    }

    pub fn signal(&self, node: usize, signal: Signal) -> Result<()> {
        Ok(self.children[node].iter().try_for_each(|child| kill_process(Pid::from_child(child), signal))?)
    }

    /// A node that has exited, other than through [`Self::kill`], since the last call.
    pub fn next_exit(&mut self) -> Option<(usize, ExitStatus)> {
        let mut children = self.children.iter_mut().enumerate();
        let (node, status) =
            children.find_map(|(node, child)| Some((node, child.as_mut()?.try_wait().ok()??)))?;
        self.forget(node);
        Some((node, status))
    }

    /// Fails, with the end of its log, if a node has exited by itself.
    pub fn check_alive(&mut self) -> Result<()> {
        let Some((node, status)) = self.next_exit() else { return Ok(()) };
        let path = self.layout.file(node, "log");
        let log = fs::read(&path).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let end = lines[lines.len().saturating_sub(8)..].join("\n  ");
        bail!("{} stopped ({status}). The end of {}:\n  {end}", self.layout.nodes[node].name, path.display())
    }

    fn forget(&mut self, node: usize) {
        self.children[node] = None;
        let _ = fs::remove_file(self.layout.file(node, "pid"));
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        for child in self.children.iter().flatten() {
            // A frozen one has to run in order to stop.
            let _ = [Signal::TERM, Signal::CONT].map(|signal| kill_process(Pid::from_child(child), signal));
        }
        let start = Instant::now();
        while self.children.iter().any(Option::is_some) && start.elapsed() < STOP_LIMIT {
            if self.next_exit().is_none() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        for node in 0..self.children.len() {
            if self.pid(node).is_some() {
                eprintln!("{} did not stop within {STOP_LIMIT:?}; killing it", self.layout.nodes[node].name);
                let _ = self.kill(node);
            }
        }
    }
}

/// Otherwise another broker's answer on the same port could pass for this node's.
pub fn check_ports(layout: &Layout, node: usize) -> Result<()> {
    let node = &layout.nodes[node];
    for (kind, address) in node.listeners() {
        TcpListener::bind(address)
            .with_context(|| format!("{} cannot have {address} as its {kind} port", node.name))?;
    }
    Ok(())
}

fn create_secret(path: &Path) -> std::io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(Alphanumeric.sample_string(&mut rand::rng(), 48).as_bytes())?;
    file.sync_all()
}
