//! Goes through the rounds, with a child process for each run.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::{
    plan::{Backend, Contender, Measure, Run},
    process,
    record::{Figures, Outcome, Record},
    report,
    scratch::Scratch,
};

const HOME: &str = env!("CARGO_MANIFEST_DIR");

/// These take a broker's JVM through the code that all measures use.
const WARM_UP: [Measure; 2] = [Measure::Bulk, Measure::Calls];

#[derive(clap::Args)]
pub struct Options {
    /// Only these backends, joined by commas
    #[arg(short, long, value_delimiter = ',')]
    backend: Vec<Backend>,
    /// Only these measures
    #[arg(short, long, value_delimiter = ',')]
    measure: Vec<Measure>,
    /// Only these contenders
    #[arg(short, long, value_delimiter = ',')]
    contender: Vec<Contender>,
    /// How often each run is made
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Leave out round 0, which is short, is not recorded, and warms the brokers up
    #[arg(long)]
    no_warm_up: bool,
    /// How long a run publishes or calls
    #[arg(long, default_value_t = 3.0, value_parser = seconds)]
    seconds: f64,
    /// The folder for results.jsonl, which is added to, report.md and ratios.svg [default: a new one in results/]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Only print the backends and contenders that would take part
    #[arg(long, hide = true)]
    needs: bool,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|seconds| (0.01..=600.0).contains(seconds))
        .ok_or("give a number from 0.01 to 600")
}

fn chosen<T: ValueEnum + PartialEq>(wanted: &[T]) -> Vec<T> {
    T::value_variants().iter().filter(|one| wanted.is_empty() || wanted.contains(one)).cloned().collect()
}

impl Options {
    /// The contenders of a measure follow each other, and each round starts with another.
    fn round(&self, round: usize) -> Vec<Run> {
        let (mut runs, warms_up) = (Vec::new(), round == 0);
        let seconds = if warms_up { self.seconds.min(1.0) } else { self.seconds };
        for backend in chosen(&self.backend) {
            for measure in chosen(&self.measure) {
                if warms_up && (backend == Backend::Memory || !WARM_UP.contains(&measure)) {
                    continue;
                }
                let mut contenders = chosen(&self.contender);
                contenders.retain(|&contender| measure.applies(backend, contender));
                let first = round.checked_rem(contenders.len()).unwrap_or(0);
                contenders.rotate_left(first);
                runs.extend(contenders.into_iter().map(|contender| {
                    let topic = format!("bench-{:012x}", fastrand::u64(..1 << 48));
                    Run { backend, measure, contender, seconds, topic }
                }));
            }
        }
        runs
    }
}

pub async fn run(options: &Options) -> Result<()> {
    let rounds = usize::from(options.no_warm_up)..=usize::from(options.rounds);
    let runs: Vec<_> =
        rounds.flat_map(|round| options.round(round).into_iter().map(move |run| (round, run))).collect();
    ensure!(
        !runs.is_empty(),
        "none of these contenders takes these measures on these backends: drop a filter"
    );
    if options.needs {
        for (_, run) in &runs {
            println!("{} {}", run.backend, run.contender);
        }
        return Ok(());
    }

    let fresh = Path::new(HOME).join("results").join(SystemTime::UNIX_EPOCH.elapsed()?.as_secs().to_string());
    let folder = options.out.clone().unwrap_or(fresh);
    let path = folder.join("results.jsonl");
    let mut results = fs::create_dir_all(&folder)
        .and_then(|()| fs::File::options().create(true).append(true).open(&path))
        .with_context(|| format!("cannot write {}; choose another --out", path.display()))?;
    let (machine, stop, total, mut failed) = (process::machine()?, on_signal()?, runs.len(), 0);
    for (index, (round, run)) in runs.into_iter().enumerate() {
        eprint!("{:>4}/{total} {:<8} {:<11} {:<10} ", index + 1, run.backend, run.measure, run.contender);
        let began = Instant::now();
        let outcome = in_scratch(&run, &stop).await;
        if stop.is_cancelled() {
            eprintln!("interrupted");
            break;
        }
        if round == 0 {
            eprintln!("to warm up");
            continue;
        }
        failed += usize::from(outcome.is_err());
        let outcome = outcome.map_or_else(|error| Outcome::Error(format!("{error:#}")), Outcome::Figures);
        let record =
            Record { run, round, machine: machine.clone(), took_s: began.elapsed().as_secs_f64(), outcome };
        eprintln!("{}", report::line(&record));
        results.write_all((serde_json::to_string(&record)? + "\n").as_bytes())?;
    }
    report::write(&[path])?;
    ensure!(!stop.is_cancelled(), "interrupted; the report has the runs that had ended");
    ensure!(failed == 0, "{failed} of {total} runs failed; the report lists them");
    Ok(())
}

fn on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move { signals.recv().await.inspect(|()| stop.cancel()) });
    }
    Ok(stop)
}

async fn in_scratch(run: &Run, stop: &CancellationToken) -> Result<Figures> {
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
    let limit = Duration::from_secs_f64(60.0 + 20.0 * run.seconds + 2.0 * run.shape().topics as f64);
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
