//! Where the released files and the commands are, and a folder to run commands in.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anymq::{MessageQueueConfig, MessageQueueFactory};
use tempfile::TempDir;

use crate::process::Process;

/// A file in `released/`.
pub(crate) fn released(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("released").join(path)
}

/// One of the workspace's binaries.
pub(crate) fn built(name: &str) -> PathBuf {
    let test = env::current_exe().unwrap();
    let path = test.ancestors().nth(2).expect("a test is in <profile>/deps").join(name);
    assert!(path.exists(), "{} is missing; run `cargo test --workspace --no-run`", path.display());
    path
}

/// A name that no other test or run uses.
pub(crate) fn unique_prefix() -> String {
    format!("compat-{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

/// The address that `$ANYMQ_TEST_<BACKEND>_URL` gives in place of the usual one.
pub(crate) fn other_url(backend: &str) -> Option<String> {
    env::var(format!("ANYMQ_TEST_{}_URL", backend.to_uppercase())).ok()
}

/// Which `anymq` to run.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Version {
    Released,
    Today,
}

impl Version {
    fn binary(self) -> PathBuf {
        match self {
            Self::Released => env::var_os("ANYMQ_RELEASED_CLI").expect("integration/soak sets it").into(),
            Self::Today => built("anymq"),
        }
    }
}

/// A temporary folder. Commands run in it, without the `ANYMQ_` variables of this process.
pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// The text of a file; none if it is missing.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ANYMQ_")) {
            command.env_remove(name);
        }
        command.current_dir(&self.0);
        command
    }

    /// Starts a line of shell, in which `anymq` is this version.
    pub(crate) fn spawn(&self, version: Version, line: &str) -> Process {
        let folder = self.path(&format!("{version:?}"));
        if fs::create_dir(&folder).is_ok() {
            symlink(version.binary(), folder.join("anymq")).unwrap();
        }
        let path = format!("{}:{}", folder.display(), env::var("PATH").unwrap());
        Process::spawn(self.command("sh").args(["-c", line]).env("PATH", path))
    }

    /// The stdout of a line that must succeed.
    #[track_caller]
    pub(crate) fn run(&self, version: Version, line: &str) -> String {
        self.spawn(version, line).ends_with(0)
    }

    /// Starts `consume` or `serve` in place of the shell, so that signals reach it, and waits until it is ready.
    #[track_caller]
    pub(crate) fn start(&self, version: Version, line: &str) -> Process {
        self.spawn(version, &format!("exec {line}")).ready()
    }

    /// Removes these topics, each with these groups, from the broker that a file names.
    pub(crate) fn remove_topics(&self, file: &str, topics: &[&str], groups: &[&str]) {
        let config = MessageQueueConfig::from_file(self.path(file)).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mq = MessageQueueFactory::new().create(&config).await.unwrap();
            for topic in topics {
                for group in groups {
                    mq.remove_group(topic, group).await.unwrap();
                }
                mq.remove_topic(topic).await.unwrap();
            }
            mq.shutdown().await.unwrap();
        });
    }
}
