//! A folder with an `mq.toml` and a prefix of its own, to run commands in.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anymq::{MessageQueueConfig, MessageQueueFactory, Mq};
use anymq_integration::{
    Broker,
    cli::{self, Running},
    sqlite_toml, unique,
};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

const PATIENCE: Duration = Duration::from_secs(120);

/// Tests use the topic `t`, with the groups `a` and `b` or a server.
pub(crate) struct Site {
    pub(crate) backend: &'static str,
    pub(crate) prefix: String,
    folder: TempDir,
}

impl Site {
    pub(crate) fn new(broker: Broker) -> Self {
        Self::configured(broker.name(), &broker.toml(), TempDir::new().unwrap())
    }

    pub(crate) fn on_sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self::configured("sqlite", &sqlite_toml(folder.path()), folder)
    }

    fn configured(backend: &'static str, toml: &str, folder: TempDir) -> Self {
        let site = Self { backend, prefix: unique("cli"), folder };
        site.write("mq.toml", &format!("prefix = '{}'\n{toml}", site.prefix));
        site
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Lets the commands use the broker's HTTP API, if it has one.
    pub(crate) fn add_admin_url(&self) {
        let url = match self.backend {
            "amqp" => crate::amqp::virtual_host::admin_url(),
            "pulsar" => crate::pulsar::support::admin_url(),
            _ => return,
        };
        let toml = std::fs::read_to_string(self.path("mq.toml")).unwrap();
        self.write("mq.toml", &format!("{toml}admin_url = {url:?}\n"));
    }

    pub(crate) async fn connect(&self) -> Mq {
        MessageQueueFactory::new()
            .create(&MessageQueueConfig::from_file(self.path("mq.toml")).unwrap())
            .await
            .unwrap()
    }

    /// `words` is split at spaces; add other arguments to the result.
    pub(crate) fn anymq(&self, words: &str) -> Command {
        let mut command = cli::command();
        command.current_dir(self.folder.path()).args(words.split_whitespace()).stdout(Stdio::piped());
        command
    }

    /// Starts `consume` or `serve` with this `--exec`, and waits until it is ready.
    pub(crate) async fn exec(&self, words: &str, script: &str) -> Running {
        Running::ready(self.anymq(words).args(["--exec", script])).await
    }

    /// The stdout of a command that must succeed.
    pub(crate) async fn ok(&self, words: &str) -> String {
        self.pipe(words, "").await.text()
    }

    pub(crate) async fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.ok(words).await).unwrap()
    }

    pub(crate) async fn json_lines(&self, words: &str) -> Vec<Value> {
        self.ok(words).await.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) async fn pipe(&self, words: &str, stdin: impl AsRef<[u8]>) -> Ran {
        Ran::of(&mut self.anymq(words), stdin.as_ref()).await
    }

    /// Declares group `a`, and gives it a message for each line.
    pub(crate) async fn backlog(&self, lines: &str) {
        self.ok("declare t a").await;
        self.pipe("publish t --lines --key k", lines).await.text();
    }

    /// Waits until group `a` has this backlog and this many dead letters. Some brokers count a little late.
    pub(crate) async fn expect_counts(&self, backlog: u64, dead_letters: u64) {
        let mut last = Value::Null;
        let settled = timeout(PATIENCE / 4, async {
            while last["backlog"] != backlog || last["dead_letters"] != dead_letters {
                last = self.json("status t a --json").await;
            }
        });
        assert!(settled.await.is_ok(), "expected {backlog} and {dead_letters}, and the status is {last}");
    }

    pub(crate) async fn remove(self) {
        let mq = self.connect().await;
        for group in ["a", "b", "default"] {
            mq.remove_group("t", group).await.unwrap();
        }
        mq.remove_topic("t").await.unwrap();
        mq.shutdown().await.unwrap();
    }
}

pub(crate) struct Ran {
    status: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) async fn of(command: &mut Command, stdin: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        // The command may refuse its input before the end.
        let feeding = async move { _ = pipe.write_all(stdin).await };
        let ended = timeout(PATIENCE, async { tokio::join!(feeding, child.wait_with_output()).1 }).await;
        let output =
            ended.unwrap_or_else(|_| panic!("{:?} did not end", command.as_std().get_args())).unwrap();
        Self {
            status: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Checks the exit status, and that stderr has this text.
    #[track_caller]
    pub(crate) fn ends(self, status: i32, says: &str) -> Self {
        assert!(
            self.status == Some(status) && self.stderr.contains(says),
            "{:?}: {}",
            self.status,
            self.stderr
        );
        self
    }

    /// The stdout of a success.
    #[track_caller]
    pub(crate) fn text(self) -> String {
        String::from_utf8(self.ends(0, "").stdout).unwrap()
    }
}

/// Waits for a background command to end with this status.
pub(crate) async fn ends(running: &mut Running, status: i32) {
    assert_eq!(running.wait().await.code(), Some(status), "{}", running.stderr());
}

/// Stops `consume` or `serve` as a service manager would.
pub(crate) async fn stop(mut running: Running) {
    running.signal("TERM").await;
    ends(&mut running, 0).await;
}

/// Waits until a process, which need not be a child of the test, runs no more.
pub(crate) async fn gone(id: &str) {
    let id: u32 = id.trim().parse().unwrap();
    let runs =
        || std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    let ended = timeout(PATIENCE / 4, async {
        while runs() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    assert!(ended.await.is_ok(), "process {id} still runs");
}

/// A line for each number.
pub(crate) fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// The lines in a fixed order, for groups that promise none.
pub(crate) fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
