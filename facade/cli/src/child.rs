//! The shell command of `--exec`.

use std::{io, process::Stdio, time::Duration};

use anymq::{Bytes, HandlerError, HandlerResult};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStderr, ChildStdout, Command},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use crate::output;

/// A longer line of the command's output is forwarded in several parts, so that memory stays bounded.
pub(crate) const MAX_LINE_BYTES: usize = 64 << 10;

/// A running `sh -c`. Dropping it before it has ended kills it, and all that it started.
pub(crate) struct Child {
    process: tokio::process::Child,
    pub(crate) stdout: BufReader<ChildStdout>,
    /// The last line on its stderr. The sender is dropped when stderr ends.
    last_error_line: watch::Receiver<String>,
    _stdin_writer: AbortOnDropHandle<()>,
}

impl Child {
    /// Text from a message reaches the command only through stdin and variables.
    pub(crate) fn spawn(script: &str, stdin: Bytes, variables: &[(&str, &str)]) -> io::Result<Self> {
        let mut command = Command::new("sh");
        command.arg("-c").arg(script).envs(variables.iter().copied()).kill_on_drop(true);
        // In a process group of its own, the command can be killed with all its children, and Ctrl-C in the terminal
        // does not reach it.
        #[cfg(unix)]
        command.process_group(0);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(mut pipe), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(io::Error::other("its pipes are missing"));
        };
        let (last_line, last_error_line) = watch::channel(String::new());
        tokio::spawn(forward_stderr(stderr, last_line));
        // A command is free not to read its input.
        let stdin_writer = tokio::spawn(async move { _ = pipe.write_all(&stdin).await });
        Ok(Self {
            process,
            stdout: BufReader::new(stdout),
            last_error_line,
            _stdin_writer: AbortOnDropHandle::new(stdin_writer),
        })
    }

    /// Waits for the exit, once stdout has ended. A failure carries the last line of stderr.
    pub(crate) async fn finish(&mut self) -> HandlerResult {
        let status = self.process.wait().await?;
        // Something that it left in the background may keep stderr open.
        _ = tokio::time::timeout(Duration::from_secs(1), self.last_error_line.wait_for(|_| false)).await;
        if status.success() {
            return Ok(());
        }
        let ending = match status.code() {
            Some(code) => format!("the command exited with status {code}"),
            None => format!("the command was ended by {status}"),
        };
        Err(HandlerError::new(match self.last_error_line.borrow().as_str() {
            "" => ending,
            line => format!("{ending}: {line}"),
        }))
    }
}

#[cfg(unix)]
impl Drop for Child {
    fn drop(&mut self) {
        use nix::{sys::signal, unistd::Pid};
        // The id is `None` once the shell is reaped, so it cannot have been reused for another process.
        if let Some(id) = self.process.id().and_then(|id| id.try_into().ok()) {
            _ = signal::killpg(Pid::from_raw(id), signal::SIGKILL);
        }
    }
}

/// The next line with its ending, or the first `limit` bytes of it. `None` at the end.
pub(crate) async fn next_line(pipe: impl AsyncBufRead + Unpin, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    pipe.take(limit as u64).read_until(b'\n', &mut line).await?;
    Ok((!line.is_empty()).then_some(line))
}

async fn forward_stderr(stderr: ChildStderr, last_line: watch::Sender<String>) {
    let mut stderr = BufReader::new(stderr);
    while let Ok(Some(line)) = next_line(&mut stderr, MAX_LINE_BYTES).await {
        let text: String = String::from_utf8_lossy(&line).trim().chars().take(500).collect();
        if !text.is_empty() {
            last_line.send_replace(text);
        }
        _ = tokio::task::spawn_blocking(move || output::stderr(&line)).await;
    }
}
