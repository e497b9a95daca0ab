//! Drives `integration/brokers/instance`, which does the work.

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;

use super::{
    ports::Ports,
    script::{self, Guard},
};

#[derive(Clone, Copy, Debug)]
pub(super) enum Security {
    Tls,
    Mutual,
}

#[derive(Debug)]
pub(super) struct Instance {
    /// It comes first, so that it is dropped before the folder and the ports.
    _guard: Guard,
    script: Script,
}

#[derive(Debug)]
struct Script {
    /// The broker or database.
    name: &'static str,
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
            .arg(self.name)
            .arg(self.folder.path())
            .args(args)
            .env("ANYMQ_INSTANCE_PORTS", ports.join(" "))
            .env("ANYMQ_INSTANCE_ADVERTISE", self.advertise)
            .env("ANYMQ_INSTANCE_SECURITY", security)
            .env("ANYMQ_INSTANCE_QUICK", "1");
        command
    }
}

impl Instance {
    pub(super) fn new(
        name: &'static str,
        settings: &str,
        security: Option<Security>,
        advertise: &'static str,
    ) -> Self {
        let folder = TempDir::with_prefix(format!("anymq-{name}-")).expect("a temporary folder");
        fs::write(folder.path().join("extra.conf"), settings).expect("the temporary folder is writable");
        let script = Script { name, folder, ports: Ports::reserve(), security, advertise };
        Self { _guard: Guard::spawn(script.command(&["guard"])), script }
    }

    pub(super) fn folder(&self) -> &Path {
        self.script.folder.path()
    }

    pub(super) fn port(&self, offset: u16) -> u16 {
        self.script.ports.range().start + offset
    }

    /// Returns the script's standard output.
    pub(super) async fn run(&self, args: &[&str]) -> String {
        script::run(self.script.command(args)).await
    }
}
