//! Measures the outbox on PostgreSQL, and prints tables. `integration/bench/run outbox [BROKER]...` is the way in.

mod database;
mod measures;

use anyhow::Result;
use anymq::{MessageQueueConfig, MessageQueueFactory, Mq};

use crate::{database::Database, measures::Subject};

const ROUNDS: usize = 5;

#[tokio::main]
async fn main() -> Result<()> {
    // On the main thread, each wake-up would be a switch of threads.
    tokio::spawn(run(std::env::args().skip(1).collect())).await?
}

async fn run(backends: Vec<String>) -> Result<()> {
    let database = Database::create().await?;
    for backend in backends {
        let mq = connect(&backend).await?;
        let subject = Subject { mq: &mq, database: &database };
        println!("\n## {backend}");
        rates(&subject).await?;
        latency(&subject).await?;
        backlog(&subject).await?;
        mq.shutdown().await?;
    }
    database.remove().await
}

async fn connect(backend: &str) -> Result<Mq> {
    let mut config = MessageQueueConfig::memory().with_backend(backend);
    if let Ok(url) = std::env::var(format!("ANYMQ_TEST_{}_URL", backend.to_uppercase())) {
        config = config.with_overrides(&format!("backends.{backend}.url = {url:?}"))?;
    }
    Ok(MessageQueueFactory::new().create(&config).await?)
}

/// The contenders take turns, after a round that warms them up.
async fn rates(subject: &Subject<'_>) -> Result<()> {
    println!(
        "\n| Bytes | Relay, a second | Bare select and delete | Bulk publish | Of the slower | Its range |"
    );
    println!("|--:|--:|--:|--:|--:|--:|");
    for bytes in [100, 1024] {
        let mut rounds = Vec::new();
        let mut rows = 20_000;
        for _ in 0..=ROUNDS {
            let (bare, bulk) =
                (subject.bare_drain(rows, bytes).await?, subject.bulk_publish(rows, bytes).await?);
            let relay = subject.relay(rows, rows, bytes).await?;
            rounds.push([relay, bare, bulk, relay / bare.min(bulk)]);
            // About three seconds' worth.
            rows = (3.0 * relay).clamp(20_000.0, 300_000.0) as usize;
        }
        let [relay, bare, bulk, ratios] =
            [0, 1, 2, 3].map(|column| sorted(rounds[1..].iter().map(|round| round[column])));
        println!(
            "| {bytes} | {:.0} | {:.0} | {:.0} | {:.2} | {:.2} to {:.2} |",
            median(&relay),
            median(&bare),
            median(&bulk),
            median(&ratios),
            ratios[0],
            ratios[ROUNDS - 1]
        );
    }
    Ok(())
}

async fn latency(subject: &Subject<'_>) -> Result<()> {
    let [direct, relayed] = subject.latencies().await?.map(|millis| median(&sorted(millis)));
    println!(
        "\nTo the handler, p50: {direct:.2} ms from a direct publish, and {relayed:.2} ms from the start of a commit"
    );
    Ok(())
}

async fn backlog(subject: &Subject<'_>) -> Result<()> {
    let (mut short, mut long) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        short.push(1e6 / subject.relay(100_000, 100_000, 100).await?);
        long.push(1e6 / subject.relay(1_100_000, 100_000, 100).await?);
    }
    let whole = 1e6 / subject.relay(1_000_000, 1_000_000, 100).await?;
    println!(
        "µs per row: {:.1} for 100,000 alone, {:.1} for 100,000 before a million others, and {whole:.1} for a whole million",
        median(&sorted(short)),
        median(&sorted(long))
    );
    Ok(())
}

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

fn median(sorted: &[f64]) -> f64 {
    sorted[sorted.len() / 2]
}
