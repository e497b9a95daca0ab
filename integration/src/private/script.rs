//! Running the launcher's scripts.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

/// Runs a script to its end, and returns its standard output.
pub(super) async fn run(command: Command) -> String {
    let name = format!("{:?}", command.get_args().collect::<Vec<_>>());
    let output =
        tokio::process::Command::from(command).stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.expect("the launcher's script runs");
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{name} failed:\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout.into_owned()
}

/// A script that wipes its brokers when its standard input closes. Unlike `Drop`, that also happens on Ctrl-C or an abort.
#[derive(Debug)]
pub(super) struct Guard(Child);

impl Guard {
    pub(super) fn spawn(mut command: Command) -> Self {
        // In its own process group, so that Ctrl-C does not reach it.
        let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn();
        Self(child.expect("the launcher's script runs"))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // `wait` closes the standard input first.
        if let Err(error) = self.0.wait() {
            eprintln!("a private broker may still run: {error}");
        }
    }
}
