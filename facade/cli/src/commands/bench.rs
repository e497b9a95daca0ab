//! `anymq bench`

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anymq::{Bytes, Feature, Mq, MqRemoteClient, QueueMessage, Request};
use futures::{StreamExt, TryStreamExt, future, stream};
use indicatif::{HumanCount, ProgressBar};
use serde::{Serialize, de::IgnoredAny};

use super::serve;
use crate::{
    failure::{Failure, Outcome},
    json, output, progress,
    scratch::Scratch,
    session::GlobalOptions,
    table::{Cell, Table},
    values,
};

const PAYLOAD_BYTES: usize = 1024;
const PUBLISHES_IN_FLIGHT: usize = 1000;
const CALLS_IN_FLIGHT: usize = 64;
/// The most messages that are left waiting at once, on a broker and in memory.
const BROKER_BACKLOG: usize = 200_000;
const MEMORY_BACKLOG: usize = 10_000;

#[derive(clap::Args)]
#[command(after_help = "\
It loads the broker as hard as it can, on two temporary topics, and removes them.

Examples:
  anymq bench
  anymq bench --backend kafka --duration 5s --json")]
pub(crate) struct Args {
    /// How long each of the measures runs
    #[arg(long, value_name = "D", default_value = "2s", value_parser = values::positive_duration)]
    duration: Duration,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Figures {
    backend: String,
    publish_per_s: u64,
    consume_per_s: u64,
    call_p50_us: u64,
    call_p99_us: u64,
    calls_per_s: u64,
    chunks_per_s: u64,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = global.session()?;
        if cfg!(debug_assertions) {
            output::warning("this is a debug build, which is several times slower than a release");
        }
        let figures = session.connected(async |mq| {
            let bench = Bench { mq, duration: self.duration, progress: progress::bar(4, "starting") };
            Scratch::with(&session.stop, mq, "bench", async |scratch| bench.measure(scratch).await).await
        });
        let figures = figures.await?;
        if self.json { json::print(&figures).await } else { figures.print() }
    }
}

impl Figures {
    fn print(&self) -> Outcome {
        let mut table = Table::new(["MEASURE", "RESULT"]);
        for (measure, figure, unit) in [
            (
                format!("publish, confirmed, {PUBLISHES_IN_FLIGHT} in flight"),
                self.publish_per_s,
                "messages/s",
            ),
            ("consume and ack".into(), self.consume_per_s, "messages/s"),
            ("call, median".into(), self.call_p50_us, "µs"),
            ("call, 99th percentile".into(), self.call_p99_us, "µs"),
            (format!("calls, {CALLS_IN_FLIGHT} in flight"), self.calls_per_s, "calls/s"),
            ("one stream".into(), self.chunks_per_s, "chunks/s"),
        ] {
            table.push([
                Cell::new(measure),
                Cell::new(format!("{:>9} {unit}", HumanCount(figure).to_string())),
            ]);
        }
        output::styled(format!("backend: {}, 1 KiB messages\n\n{table}", self.backend))
    }
}

/// How many things were done, in how long.
#[derive(Default)]
struct Rate {
    count: usize,
    time: Duration,
}

impl Rate {
    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.time += other.time;
    }

    fn per_second(&self) -> u64 {
        (self.count as f64 / self.time.as_secs_f64().max(1e-9)).round() as u64
    }
}

/// What the handler of one round records.
#[derive(Default)]
struct Tally {
    handled: AtomicUsize,
    first_at: OnceLock<Instant>,
    /// From the first message to the last.
    took: OnceLock<Duration>,
}

struct Bench<'a> {
    mq: &'a Mq,
    duration: Duration,
    progress: ProgressBar,
}

impl Bench<'_> {
    async fn measure(&self, scratch: &mut Scratch) -> Outcome<Figures> {
        self.progress.set_message("publishing and consuming");
        let (published, consumed) = self.messages(scratch).await?;

        self.next_step("calling, one at a time");
        // With its quotes, the JSON string has the full size.
        let text = "x".repeat(PAYLOAD_BYTES - 2);
        let chunk = text.clone();
        let server =
            serve::echo(self.mq.serve(&scratch.calls)).on_stream(move |request: Request<Duration>| {
                future::ok(
                    stream::iter(repeat_for(request.into_payload()))
                        .zip(stream::repeat(chunk.clone()))
                        .map(|((), chunk)| Ok(chunk)),
                )
            });
        scratch.server = Some(server.start().await?);
        let client = self.mq.remote(&scratch.calls);
        let latencies = self.latencies(&client, &text).await?;
        let percentile = |percent: usize| {
            latencies[(latencies.len() * percent).div_ceil(100) - 1].as_nanos().div_ceil(1000) as u64
        };

        self.next_step("calling, many at once");
        let calls = stream::iter(repeat_for(self.duration))
            .map(|()| client.invoke::<IgnoredAny>(&text).into_future());
        let calls = rate_of(calls.buffer_unordered(CALLS_IN_FLIGHT)).await?;

        self.next_step("streaming");
        let chunks = rate_of(client.stream::<IgnoredAny>(self.duration).await?).await?;

        self.next_step("removing the topics");
        Ok(Figures {
            backend: self.mq.config().backend().into(),
            publish_per_s: published.per_second(),
            consume_per_s: consumed.per_second(),
            call_p50_us: percentile(50),
            call_p99_us: percentile(99),
            calls_per_s: calls.per_second(),
            chunks_per_s: chunks.per_second(),
        })
    }

    fn next_step(&self, doing: &'static str) {
        self.progress.inc(1);
        self.progress.set_message(doing);
    }

    /// Builds a backlog and consumes it, until the time for publishing is used up.
    async fn messages(&self, scratch: &mut Scratch) -> Outcome<(Rate, Rate)> {
        let mq = self.mq;
        let payload = Bytes::from(vec![b'x'; PAYLOAD_BYTES]);
        let backlog =
            if mq.capabilities().has(Feature::Durability) { BROKER_BACKLOG } else { MEMORY_BACKLOG };
        // The first publish sets up the producer. It is sent before there is a group to keep it.
        mq.publish(&scratch.messages, payload.clone()).await?;
        mq.declare(&scratch.messages, Scratch::GROUP).await?;
        let mut published = Rate::default();
        let mut consumed = Rate::default();
        while published.time < self.duration {
            let publishes = stream::iter(repeat_for(self.duration - published.time).take(backlog))
                .map(|()| mq.publish(&scratch.messages, QueueMessage::new(payload.clone())).into_future());
            let round = rate_of(publishes.buffer_unordered(PUBLISHES_IN_FLIGHT)).await?;
            published.add(&round);
            consumed.add(&self.consume(scratch, round.count).await?);
        }
        Ok((published, consumed))
    }

    /// Times from the first message to the last, which leaves out joining the group.
    async fn consume(&self, scratch: &mut Scratch, messages: usize) -> Outcome<Rate> {
        let tally = Arc::new(Tally::default());
        let shared = tally.clone();
        let subscribing =
            self.mq.subscribe(&scratch.messages, Scratch::GROUP).limit(messages).start(move |_| {
                let first = shared.first_at.get_or_init(Instant::now);
                if shared.handled.fetch_add(1, Ordering::Relaxed) + 1 == messages {
                    shared.took.get_or_init(|| first.elapsed());
                }
                future::ok(())
            });
        let subscription = scratch.subscription.insert(subscribing.await?);
        let limit = Duration::from_secs(60) + self.duration * 20;
        tokio::time::timeout(limit, subscription.closed()).await.unwrap_or(Ok(()))?;
        let Some(&time) = tally.took.get() else {
            let handled = tally.handled.load(Ordering::Relaxed);
            let text = format!("only {handled} of {messages} messages came back within {limit:?}");
            return Err(Failure::failed(text));
        };
        Ok(Rate { count: messages, time })
    }

    /// Sorted, and without the first call, which also makes the inbox.
    async fn latencies(&self, client: &MqRemoteClient, text: &str) -> Outcome<Vec<Duration>> {
        client.invoke::<IgnoredAny>(text).await?;
        let mut latencies = Vec::new();
        for () in repeat_for(self.duration) {
            let began = Instant::now();
            client.invoke::<IgnoredAny>(text).await?;
            latencies.push(began.elapsed());
        }
        latencies.sort_unstable();
        Ok(latencies)
    }
}

/// One item, and then more until the time is up.
fn repeat_for(duration: Duration) -> impl Iterator<Item = ()> {
    let began = Instant::now();
    std::iter::successors(Some(()), move |()| (began.elapsed() < duration).then_some(()))
}

async fn rate_of<T>(results: impl futures::Stream<Item = anymq::Result<T>>) -> Outcome<Rate> {
    let began = Instant::now();
    let done = results.try_fold(0, |done, _| future::ok(done + 1)).await?;
    Ok(Rate { count: done, time: began.elapsed() })
}
