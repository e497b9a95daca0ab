//! Measures the SQLite backend, and prints tables. `integration/bench/run sqlite [PART]...` is the way in.
//!
//! The parts are `rates`, `latency`, `backlog` and `idle`. The files are made in `$TMPDIR`, which should be on a disk.

mod ours;
mod rivals;

use std::time::Duration;

use anyhow::{Result, bail};
use tempfile::TempDir;

use crate::ours::Waiting;

const PARTS: [&str; 4] = ["rates", "latency", "backlog", "idle"];
const ROUNDS: usize = 5;
const BACKLOG_ROUNDS: u32 = 40;

/// What all contenders of one row have in common.
#[derive(Clone, Copy)]
struct Load {
    synchronous: &'static str,
    payload_bytes: usize,
    messages: usize,
}

impl Load {
    fn payload(self) -> String {
        "x".repeat(self.payload_bytes)
    }

    fn rate(self, time: Duration) -> f64 {
        self.messages as f64 / time.as_secs_f64()
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut parts: Vec<String> = std::env::args().skip(1).collect();
    if let [mode, config] = &parts[..]
        && mode == ours::PUBLISHER_MODE
    {
        return ours::publish_times(config).await;
    }
    if parts.is_empty() {
        parts = PARTS.map(String::from).into();
    }
    // On the main thread, each wake-up would be a switch of threads.
    tokio::spawn(run(parts)).await?
}

async fn run(parts: Vec<String>) -> Result<()> {
    println!("SQLite {}", rusqlite::version());
    for part in parts {
        match part.as_str() {
            "rates" => rates().await?,
            "latency" => latency().await?,
            "backlog" => backlog().await?,
            "idle" => {
                println!("\nIdle with 100 subscriptions: {:.2}% of a core", ours::idle().await? * 100.0)
            }
            _ => bail!("there is no part {part:?}; choose from {}", PARTS.join(", ")),
        }
    }
    Ok(())
}

async fn rates() -> Result<()> {
    println!(
        "\n| Measure, a second | `synchronous` | Bytes | anymq | Rival | Ratio |\n|---|---|--:|--:|--:|--:|"
    );
    for (synchronous, payload_bytes) in [("full", 64), ("full", 1024), ("normal", 64), ("normal", 1024)] {
        let bulk = Load { synchronous, payload_bytes, messages: 100_000 };
        let single = Load { messages: 3000, ..bulk };
        let (mut our_rates, mut their_rates) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let [published, consumed] = ours::bulk(bulk).await?;
            our_rates.push([published, consumed, ours::one_at_a_time(single).await?]);
            let [published, consumed] = rivals::honker(bulk, &TempDir::new()?)?;
            their_rates.push([published, consumed, rivals::bare_inserts(single, &TempDir::new()?)?]);
        }
        for (column, measure) in
            ["Published", "Consumed and acked", "Published one at a time"].iter().enumerate()
        {
            let [ours, theirs] =
                [&our_rates, &their_rates].map(|rates| median(rates.iter().map(|row| row[column])));
            println!(
                "| {measure} | {synchronous} | {payload_bytes} | {ours:.0} | {theirs:.0} | {:.2} |",
                ours / theirs
            );
        }
    }
    Ok(())
}

async fn latency() -> Result<()> {
    let millis = median(ours::latencies().await?.iter().map(|time| time.as_secs_f64() * 1000.0));
    println!("\nFrom a publish to a handler in another process, without a sync: p50 {millis:.2} ms");
    Ok(())
}

async fn backlog() -> Result<()> {
    println!("\n| µs per message | Behind 10,000 | Behind 1,000,000 | Ratio |\n|---|--:|--:|--:|");
    for waiting in [Waiting::Unordered, Waiting::Ordered, Waiting::Delayed] {
        let (short, long) =
            (ours::Backlog::fill(waiting, 10_000).await?, ours::Backlog::fill(waiting, 1_000_000).await?);
        // Only some rounds have a checkpoint, so a median would mislead.
        let (mut short_cost, mut long_cost) = (0.0, 0.0);
        for _ in 0..BACKLOG_ROUNDS {
            short_cost += short.micros_per_message().await? / f64::from(BACKLOG_ROUNDS);
            long_cost += long.micros_per_message().await? / f64::from(BACKLOG_ROUNDS);
        }
        println!("| {waiting:?} | {short_cost:.1} | {long_cost:.1} | {:.2} |", long_cost / short_cost);
    }
    Ok(())
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
