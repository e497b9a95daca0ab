//! anymq, as a program would use it, on its default settings.

use std::{
    fs,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use anymq::{MessageQueueFactory, Mq, QueueMessage, Subscribe};
use tempfile::TempDir;
use tokio::{process::Command, sync::mpsc, task::JoinSet, time::sleep};

use crate::Load;

/// The first argument of the process that publishes for [`latencies`].
pub const PUBLISHER_MODE: &str = "publish-times";

const IN_FLIGHT: usize = 1000;
const LATENCY_SAMPLES: usize = 500;

/// An `Mq` on a new file.
struct Site {
    mq: Mq,
    config: String,
    _folder: TempDir,
}

impl Site {
    async fn new(synchronous: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let path = folder.path().join("anymq.db");
        let config =
            format!("backend = 'sqlite'\n[backends.sqlite]\npath = {path:?}\nsynchronous = {synchronous:?}");
        Ok(Self { mq: MessageQueueFactory::new().create(&config.parse()?).await?, config, _folder: folder })
    }
}

async fn consume(subscribe: Subscribe, messages: usize) -> Result<()> {
    Ok(subscribe.limit(messages).start(async |_| Ok(())).await?.closed().await?)
}

/// Messages a second: published, and then consumed and acked.
pub async fn bulk(load: Load) -> Result<[f64; 2]> {
    let site = Site::new(load.synchronous).await?;
    site.mq.declare("t", "g").await?;
    let began = Instant::now();
    let mut publishers = JoinSet::new();
    for _ in 0..IN_FLIGHT {
        publishers
            .spawn(publish_in_turn(site.mq.clone(), Load { messages: load.messages / IN_FLIGHT, ..load }));
    }
    publishers.join_all().await.into_iter().collect::<Result<()>>()?;
    let published = load.rate(began.elapsed());

    let began = Instant::now();
    consume(site.mq.subscribe("t", "g"), load.messages).await?;
    let consumed = load.rate(began.elapsed());
    ensure!(site.mq.status("t", "g").await?.backlog() == 0, "not all acks are stored");
    site.mq.shutdown().await?;
    Ok([published, consumed])
}

async fn publish_in_turn(mq: Mq, load: Load) -> Result<()> {
    let message = QueueMessage::new(load.payload());
    for _ in 0..load.messages {
        mq.publish("t", message.clone()).await?;
    }
    Ok(())
}

/// Publishes a second, after as many to warm up.
pub async fn one_at_a_time(load: Load) -> Result<f64> {
    let site = Site::new(load.synchronous).await?;
    site.mq.declare("t", "g").await?;
    publish_in_turn(site.mq.clone(), load).await?;
    let began = Instant::now();
    publish_in_turn(site.mq.clone(), load).await?;
    let rate = load.rate(began.elapsed());
    site.mq.shutdown().await?;
    Ok(rate)
}

/// The times from a publish in another process to the handler in this one.
pub async fn latencies() -> Result<Vec<Duration>> {
    let site = Site::new("normal").await?;
    let (note, mut noted) = mpsc::unbounded_channel();
    let handler = move |sent: Duration, _| {
        _ = note.send(since_1970().saturating_sub(sent));
        async { Ok(()) }
    };
    let _member = site.mq.subscribe("t", "g").start_json(handler).await?;
    let publisher =
        Command::new(std::env::current_exe()?).args([PUBLISHER_MODE, &site.config]).status().await?;
    ensure!(publisher.success(), "the publisher has failed");
    let mut times = Vec::new();
    while times.len() < LATENCY_SAMPLES {
        times.push(noted.recv().await.context("the member has ended")?);
    }
    site.mq.shutdown().await?;
    Ok(times)
}

pub async fn publish_times(config: &str) -> Result<()> {
    let mq = MessageQueueFactory::new().create(&config.parse()?).await?;
    for _ in 0..LATENCY_SAMPLES {
        mq.publish("t", QueueMessage::json(&since_1970())?).await?;
        sleep(Duration::from_millis(10)).await;
    }
    Ok(mq.shutdown().await?)
}

fn since_1970() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// What a backlog is made of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waiting {
    Unordered,
    Ordered,
    /// Messages that are due in an hour.
    Delayed,
}

pub struct Backlog {
    site: Site,
    is_ordered: bool,
}

impl Backlog {
    pub async fn fill(waiting: Waiting, messages: usize) -> Result<Self> {
        let backlog = Self { site: Site::new("full").await?, is_ordered: waiting == Waiting::Ordered };
        backlog.site.mq.declare("t", "g").ordered(backlog.is_ordered).await?;
        let delay = (waiting == Waiting::Delayed).then_some(Duration::from_hours(1));
        for _ in 0..messages / 10_000 {
            backlog.publish(10_000, delay).await?;
        }
        Ok(backlog)
    }

    /// Publishes and consumes the same number, so that the backlog keeps its length.
    pub async fn micros_per_message(&self) -> Result<f64> {
        const MESSAGES: usize = 5000;
        let began = Instant::now();
        self.publish(MESSAGES, None).await?;
        consume(self.site.mq.subscribe("t", "g").ordered(self.is_ordered), MESSAGES).await?;
        Ok(began.elapsed().as_secs_f64() * 1e6 / MESSAGES as f64)
    }

    async fn publish(&self, messages: usize, delay: Option<Duration>) -> Result<()> {
        let message = |number: usize| {
            let message = QueueMessage::new(vec![b'x'; 64]).with_key(format!("key{}", number % 1000));
            match delay {
                Some(delay) => message.with_delay(delay),
                None => message,
            }
        };
        self.site.mq.publish_all("t", (0..messages).map(message)).await.into_result()?;
        Ok(())
    }
}

/// The share of one core that 100 subscriptions take while nothing is published.
pub async fn idle() -> Result<f64> {
    let site = Site::new("full").await?;
    let mut members = Vec::new();
    for number in 0..100 {
        members.push(site.mq.subscribe(&format!("t{number}"), "g").start(async |_| Ok(())).await?);
    }
    sleep(Duration::from_secs(6)).await;
    let (began, before) = (Instant::now(), cpu_time()?);
    sleep(Duration::from_secs(10)).await;
    let share = (cpu_time()? - before).div_duration_f64(began.elapsed());
    site.mq.shutdown().await?;
    Ok(share)
}

/// Of the threads that live now.
fn cpu_time() -> Result<Duration> {
    let mut nanos = 0;
    for thread in fs::read_dir("/proc/self/task")? {
        let counts = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += counts.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos))
}
