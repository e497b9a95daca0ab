//! Running the `anymq` command.

use std::{
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    sync::watch,
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(120);

/// The built `anymq`, without the `ANYMQ_` variables of this process. Its child is killed when dropped.
///
/// # Panics
///
/// If it has not been built. `cargo test --workspace` builds it; with `--test` it does not.
pub fn command() -> Command {
    let mut command = Command::new(binary());
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ANYMQ_")) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

fn binary() -> PathBuf {
    let test = std::env::current_exe().expect("a test knows its own path");
    let profile = test.ancestors().nth(2).expect("a test binary is in <profile>/deps");
    let path = profile.join(format!("anymq{}", std::env::consts::EXE_SUFFIX));
    assert!(path.exists(), "{} is missing; run `cargo build --workspace --bin anymq`", path.display());
    path
}

pub(crate) async fn signal(child: &Child, name: &str) {
    let id = child.id().expect("it has not been waited for");
    let sent = Command::new("sh").arg("-c").arg(format!("kill -s {name} {id}")).status().await;
    assert!(sent.expect("sh runs").success(), "cannot send {name}");
}

/// A command that runs in the background. Dropping it kills it with SIGKILL.
#[derive(Debug)]
pub struct Running {
    child: Child,
    stdout: Option<Lines<BufReader<ChildStdout>>>,
    stderr: watch::Receiver<String>,
}

impl Running {
    /// Spawns a command and collects its stderr. Its stdout goes where the command says: pipe it to use
    /// [`line`](Self::line).
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stderr(Stdio::piped()).kill_on_drop(true).spawn().expect("the command starts");
        let mut lines = BufReader::new(child.stderr.take().expect("stderr is piped")).lines();
        let (collected, stderr) = watch::channel(String::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                collected.send_modify(|text| text.extend([&line, "\n"]));
            }
        });
        Self { stdout: child.stdout.take().map(|stdout| BufReader::new(stdout).lines()), child, stderr }
    }

    /// Spawns `consume` or `serve`, and waits until it has written `ready`.
    pub async fn ready(command: &mut Command) -> Self {
        let mut running = Self::spawn(command);
        running.wait_for_stderr("ready").await;
        running
    }

    /// Waits for a line on stderr that starts like this. Panics if the command ends without one.
    pub async fn wait_for_stderr(&mut self, start: &str) {
        let has_line = |text: &String| text.lines().any(|line| line.starts_with(start));
        let found = timeout(PATIENCE, self.stderr.wait_for(has_line)).await.is_ok_and(|found| found.is_ok());
        assert!(found, "anymq did not write {start:?}; its stderr:\n{}", self.stderr());
    }

    /// All of stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.borrow().clone()
    }

    /// The next line of a piped stdout; none at its end.
    pub async fn line(&mut self) -> Option<String> {
        let next = timeout(PATIENCE, self.stdout.as_mut().expect("stdout is piped").next_line()).await;
        next.unwrap_or_else(|_| panic!("anymq printed no line; its stderr:\n{}", self.stderr()))
            .expect("it is text")
    }

    /// Closes the reading end of a piped stdout, as `head` does.
    pub fn close_stdout(&mut self) {
        self.stdout = None;
    }

    /// The process, for its stdin.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Sends a signal by name, such as `INT`, `TERM` or `KILL`.
    pub async fn signal(&self, name: &str) {
        signal(&self.child, name).await;
    }

    /// Waits for the exit, and for the end of stderr.
    pub async fn wait(&mut self) -> ExitStatus {
        let ended = timeout(PATIENCE, async {
            let status = self.child.wait().await.expect("it can be waited for");
            _ = self.stderr.wait_for(|_| false).await;
            status
        });
        ended.await.unwrap_or_else(|_| panic!("anymq did not end; its stderr:\n{}", self.stderr()))
    }

    /// Kills it with SIGKILL, and waits until it is gone.
    pub async fn kill(mut self) {
        self.child.kill().await.expect("it can be killed");
    }
}
