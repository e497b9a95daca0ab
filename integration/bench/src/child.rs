//! Does one run in a child process, so that no contender leaves threads or a grown heap to the next.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::{
    plan::{Backend, Contender, Run},
    record::Figures,
    scratch::Scratch,
};

const HOME: &str = env!("CARGO_MANIFEST_DIR");

/// Does one run, on topics of its own.
pub async fn run(run: &Run, stop: &CancellationToken) -> Result<Figures> {
    if run.backend == Backend::Memory {
        return in_child(run, stop).await;
    }
    let scratch = Scratch::connect(run).await?;
    let figures = async {
        scratch.create().await?;
        let figures = in_child(run, stop).await?;
        scratch.check_acked().await.map(|()| figures)
    };
    let figures = figures.await;
    if let Err(error) = scratch.remove().await {
        eprintln!("warning: some of {}* may be left on the broker: {error:#}", run.topic);
    }
    figures
}

async fn in_child(run: &Run, stop: &CancellationToken) -> Result<Figures> {
    let limit =
        Duration::from_secs_f64(60.0 + 40.0 * run.duration().as_secs_f64() + 2.0 * run.shape().topics as f64);
    let output =
        stop.run_until_cancelled(tokio::time::timeout(limit, command(run)?.kill_on_drop(true).output()));
    let output = (output.await.context("interrupted")?)
        .map_err(|_| anyhow!("it hung, or lost messages: no end after {limit:.0?}"))?
        .context("cannot start it")?;
    let said = String::from_utf8_lossy(&output.stderr);
    let mut last: Vec<_> = said.lines().rev().filter(|line| !line.trim().is_empty()).take(3).collect();
    last.reverse();
    ensure!(output.status.success(), "{} ({})", last.join(" "), output.status);
    serde_json::from_slice(&output.stdout).context("it printed no figures")
}

fn command(run: &Run) -> Result<Command> {
    if run.contender != Contender::Openjiuwen {
        // Unlike the program's path, this outlasts a rebuild.
        let mut command = Command::new("/proc/self/exe");
        command.arg("child").arg(serde_json::to_string(run)?).env("RUST_BACKTRACE", "0");
        return Ok(command);
    }
    let python = std::env::var_os("ANYMQ_TEST_PYTHON")
        .context("set ANYMQ_TEST_PYTHON to a Python that has openjiuwen, or use integration/bench/run")?;
    let mut command = Command::new(python);
    command.arg(format!("{HOME}/openjiuwen_calls.py")).env("PYTHONPATH", format!("{HOME}/../peers"));
    command.args([
        run.backend.url(),
        run.topic.clone(),
        run.inbox(),
        run.duration().as_secs_f64().to_string(),
    ]);
    command.args([run.shape().bytes, run.shape().in_flight].map(|number| number.to_string()));
    Ok(command)
}
