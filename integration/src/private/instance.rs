//! Drives `integration/brokers/instance`, which does the work.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::ports::Ports;
use crate::Broker;

#[derive(Clone, Copy, Debug)]
pub(super) enum Security {
    Tls,
    Mutual,
}

#[derive(Debug)]
pub(super) struct Instance {
    script: Script,
    /// Wipes the instance when its standard input closes. Unlike `Drop`, that also happens on Ctrl-C or an abort.
    guard: Child,
}

#[derive(Debug)]
struct Script {
    broker: Broker,
    folder: TempDir,
    ports: Ports,
    security: Option<Security>,
    advertise: &'static str,
}

impl Script {
    fn command(&self, args: &[&str]) -> Command {
        let ports: Vec<_> = self.ports.range().map(|port| port.to_string()).collect();
        let security = match self.security {
            None => "",
            Some(Security::Tls) => "tls",
            Some(Security::Mutual) => "mutual",
        };
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/brokers/instance"));
        command
            .arg(self.broker.name())
            .arg(self.folder.path())
            .args(args)
            .env("ANYMQ_INSTANCE_PORTS", ports.join(" "))
            .env("ANYMQ_INSTANCE_ADVERTISE", self.advertise)
            .env("ANYMQ_INSTANCE_SECURITY", security)
            .env("ANYMQ_INSTANCE_QUICK", "1")
            .stdin(Stdio::null());
        command
    }
}

impl Instance {
    pub(super) fn new(
        broker: Broker,
        settings: &str,
        security: Option<Security>,
        advertise: &'static str,
    ) -> Self {
        let folder = TempDir::with_prefix(format!("anymq-{}-", broker.name())).expect("a temporary folder");
        fs::write(folder.path().join("extra.conf"), settings).expect("the temporary folder is writable");
        let script = Script { broker, folder, ports: Ports::reserve(), security, advertise };
        // In its own process group, so that Ctrl-C does not reach it.
        let guard =
            script.command(&["guard"]).stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn();
        Self { script, guard: guard.expect("integration/brokers/instance runs") }
    }

    pub(super) fn folder(&self) -> &Path {
        self.script.folder.path()
    }

    pub(super) fn port(&self, offset: u16) -> u16 {
        self.script.ports.range().start + offset
    }

    /// Returns the script's standard output.
    pub(super) async fn run(&self, args: &[&str]) -> String {
        let output =
            tokio::process::Command::from(self.script.command(args)).kill_on_drop(true).output().await;
        let output = output.expect("integration/brokers/instance runs");
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{} {args:?} failed:\n{stdout}{stderr}", self.script.broker.name());
        stdout.into_owned()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // `wait` closes the guard's standard input first.
        if let Err(error) = self.guard.wait() {
            eprintln!("the broker in {} may still run: {error}", self.folder().display());
        }
    }
}
