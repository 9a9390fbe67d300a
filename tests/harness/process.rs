//! Children that never outlive their test.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::PATIENCE;

/// The binary under test, blind to the user's own settings and clusters.
pub fn leveret(home: &Path) -> Command {
    launched(&[], home)
}

/// The same, behind a command that ends by executing its arguments.
pub(super) fn launched(launcher: &[String], home: &Path) -> Command {
    let mut words = launcher.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_leveret")]);
    let mut command = Command::new(words.next().unwrap());
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("LEVERET_")) {
        command.env_remove(name);
    }
    command.args(words).env("HOME", home).env_remove("XDG_DATA_HOME").stdin(Stdio::null());
    command
}

pub struct Process {
    child: Child,
    output: TempDir,
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.exit().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn stdout(&self) -> String {
        read(self.output.path().join("out"))
    }

    pub fn stderr(&self) -> String {
        read(self.output.path().join("err"))
    }

    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        let ended = self.ends_within(2 * PATIENCE);
        let code = self.exit().and_then(|status| status.code());
        let outcome = Outcome { code, stdout: self.stdout(), stderr: self.stderr() };
        assert!(ended, "the process does not end: {outcome:?}");
        outcome
    }

    fn ends_within(&mut self, limit: Duration) -> bool {
        let start = std::time::Instant::now();
        while self.exit().is_none() && start.elapsed() < limit {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.exit().is_some()
    }
}

impl Drop for Process {
    /// SIGTERM comes first, so that `local` and `chaos` stop their own children.
    fn drop(&mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            self.signal(signal);
            self.ends_within(Duration::from_secs(20));
        }
    }
}

fn read(path: PathBuf) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    Process::spawn(command).finish()
}

impl Outcome {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn assert_failure(&self, code: i32, cause: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(cause), "not {code}, '{cause}': {self:?}");
    }
}
