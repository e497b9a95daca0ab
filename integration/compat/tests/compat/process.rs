//! A child process whose output is kept.

use std::{
    fs,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::NamedTempFile;

const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for a condition, and gives whether it came to hold.
#[must_use]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        sleep(Duration::from_millis(20));
    }
    true
}

/// Dropping it kills it.
pub(crate) struct Process {
    child: Child,
    arguments: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let arguments = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Self { child: command.spawn().unwrap(), arguments, stdout, stderr }
    }

    pub(crate) fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub(crate) fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Waits while the process runs, until the condition holds.
    #[track_caller]
    pub(crate) fn wait_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        _ = eventually(|| holds(self) || self.child.try_wait().unwrap().is_some());
        assert!(holds(self), "{} never came to {what}; its stderr:\n{}", self.arguments, self.stderr());
    }

    /// Waits for a whole line on stderr that starts with `ready`.
    #[track_caller]
    pub(crate) fn ready(mut self) -> Self {
        let is_ready = |line: &str| line.starts_with("ready") && line.ends_with('\n');
        self.wait_until("write `ready`", |process| process.stderr().split_inclusive('\n').any(is_ready));
        self
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), signal).unwrap();
    }

    /// Waits for the exit status. A process that a signal ended has none.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> Option<i32> {
        let ended = eventually(|| self.child.try_wait().unwrap().is_some());
        assert!(ended, "{} did not end; its stderr:\n{}", self.arguments, self.stderr());
        self.child.wait().unwrap().code()
    }

    /// Waits for this exit status, and gives stdout.
    #[track_caller]
    pub(crate) fn ends_with(&mut self, status: i32) -> String {
        assert_eq!(self.wait(), Some(status), "{}; its stderr:\n{}", self.arguments, self.stderr());
        self.stdout()
    }

    /// Sends SIGTERM, which must end it with status 0, and gives stdout.
    #[track_caller]
    pub(crate) fn stop(&mut self) -> String {
        self.signal(Signal::SIGTERM);
        self.ends_with(0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
