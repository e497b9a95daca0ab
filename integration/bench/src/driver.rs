//! Goes through the rounds of one row, until its figures are steady enough to compare.

use std::{collections::HashMap, fs, io::Write, time::Instant};

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    child,
    options::{Options, Row},
    plan::{Backend, Contender, Measure, Run},
    process,
    record::{Outcome, Record},
    report::{self, Results},
};

/// A backlog is this much longer than the timed phase needs at the best rate so far. A tenth of it is the warm-up.
const BACKLOG_MARGIN: f64 = 1.35;

/// The most that a row may write to RocketMQ, which keeps it all until it is wiped.
const MAX_ROCKETMQ_BYTES: f64 = 30e9;

/// A row with this many failed runs is given up.
const MAX_FAILURES: usize = 3;

pub async fn run(options: &Options) -> Result<()> {
    let rows = options.rows();
    ensure!(
        !rows.is_empty(),
        "none of these contenders takes these measures on these backends: drop a filter"
    );
    if options.needs {
        for Row { backend, measure, contenders } in &rows {
            let contenders: Vec<_> = contenders.iter().map(Contender::to_string).collect();
            println!("{backend} {measure} {}", contenders.join(" "));
        }
        return Ok(());
    }
    let Some(name) = &options.row else { return report::write(&[options.results_file()]) };
    let row = rows.into_iter().find(|row| format!("{},{}", row.backend, row.measure) == *name);
    measure(options, row.context("the filters leave that row out")?).await
}

/// Round 0 warms the broker up, and is not recorded. Idle subscriptions need none.
async fn measure(options: &Options, mut row: Row) -> Result<()> {
    let mut file = open_results(options)?;
    let mut runner = Runner::new(options.seconds)?;
    let mut results = Results(Vec::new());
    let first_round = usize::from(row.measure == Measure::Idle);
    for round in first_round..=usize::from(options.rounds) {
        for &contender in &row.contenders {
            let mut record = runner.run(&row, contender, round).await?;
            if round == 0 {
                continue;
            }
            while is_too_short(&record) {
                record = runner.run(&row, contender, round).await?;
            }
            file.write_all((serde_json::to_string(&record)? + "\n").as_bytes())?;
            results.0.push(record);
        }
        let is_disk_full = row.backend == Backend::Rocketmq && runner.bytes > MAX_ROCKETMQ_BYTES;
        let is_steady = |&contender: &Contender| results.is_steady(row.measure, row.backend, contender);
        if row.contenders.iter().all(is_steady) || is_disk_full || results.failures() >= MAX_FAILURES {
            break;
        }
        // anymq stays, since the others are compared with it.
        row.contenders.retain(|contender| *contender == Contender::Anymq || !is_steady(contender));
        // Each round starts with another.
        row.contenders.rotate_left(1);
    }
    ensure!(results.failures() == 0, "{} runs failed; the report lists them", results.failures());
    Ok(())
}

/// Does the runs of one row, and learns how long a backlog each contender needs.
struct Runner {
    seconds: f64,
    machine: String,
    stop: CancellationToken,
    backlogs: HashMap<Contender, u64>,
    /// Of all backlogs so far.
    bytes: f64,
}

impl Runner {
    fn new(seconds: f64) -> Result<Self> {
        Ok(Self {
            seconds,
            machine: process::machine()?,
            stop: on_signal()?,
            backlogs: HashMap::new(),
            bytes: 0.0,
        })
    }

    async fn run(
        &mut self,
        &Row { backend, measure, .. }: &Row,
        contender: Contender,
        round: usize,
    ) -> Result<Record> {
        eprint!("{backend:<8} {measure:<16} {round:>2} {contender:<10} ");
        let backlog = self.backlogs.entry(contender).or_default();
        let topic = format!("bench-{:012x}", fastrand::u64(..1 << 48));
        let run = Run { backend, measure, contender, seconds: self.seconds, backlog: *backlog, topic };
        let began = Instant::now();
        let outcome = child::run(&run, &self.stop).await;
        ensure!(!self.stop.is_cancelled(), "interrupted");
        let outcome = outcome.map_or_else(|error| Outcome::Error(format!("{error:#}")), Outcome::Figures);
        let took_s = began.elapsed().as_secs_f64();
        let record = Record { run, round, machine: self.machine.clone(), took_s, outcome };
        eprintln!("{}", report::line(&record));
        if let Some(rate) = record.figure("consume_per_s").filter(|_| times_consuming(measure)) {
            *backlog = (*backlog).max((rate * self.seconds * BACKLOG_MARGIN) as u64);
        }
        self.bytes += record.figure("publish_count").unwrap_or(0.0) * measure.shape().bytes as f64;
        Ok(record)
    }
}

/// The backlogs of these two are consumed too, but that rate is in no row.
fn times_consuming(measure: Measure) -> bool {
    !matches!(measure, Measure::Single | Measure::BulkTenfold)
}

fn is_too_short(record: &Record) -> bool {
    times_consuming(record.run.measure)
        && record.figure("consume_s").is_some_and(|took| took < record.run.seconds)
}

fn open_results(options: &Options) -> Result<fs::File> {
    let path = options.results_file();
    let folder = path.parent().context("the file is in a folder")?;
    fs::create_dir_all(folder)
        .and_then(|()| fs::File::options().create(true).append(true).open(&path))
        .with_context(|| format!("cannot write {}; choose another --out", path.display()))
}

fn on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move { signals.recv().await.inspect(|()| stop.cancel()) });
    }
    Ok(stop)
}
