//! Measures the memory of a consumer whose handler is blocked while a backlog grows, and of a caller with many slow streams.
//!
//! `cargo build -p anymq-cli && cargo run -p anymq-integration --example backlog [backend...]`

use std::time::Duration;

use anymq::{MessageQueueFactory, Mq, QueueMessage, Request};
use anymq_integration::{
    Broker,
    cli::{Running, command},
    resident_mib, unique,
};
use anymq_testkit::eventually;
use futures::{StreamExt, future::join_all, stream};

/// Time for a consumer to fetch all that it is going to.
const SETTLE: Duration = Duration::from_secs(3);

const LARGE_BYTES: usize = 800_000;

/// A consumer in a process of its own.
struct Blocked {
    consumer: Running,
    topic: String,
}

impl Blocked {
    async fn start(broker: Broker, topic: String, options: &[&str]) -> Self {
        let mut consume = command();
        consume.env(format!("ANYMQ_BACKENDS__{}__URL", broker.name().to_uppercase()), broker.url());
        consume.args(["--backend", broker.name(), "consume", &topic, "--group", "g"]).args(options);
        // The handler ends with the consumer, whose pipe it writes to.
        consume.args(["--exec", "while printf . >&2; do sleep 1; done"]);
        Self { consumer: Running::ready(&mut consume).await, topic }
    }

    /// The most that it has while it settles.
    async fn mib(&mut self) -> u64 {
        peak_mib(self.consumer.child().id().expect("it runs")).await
    }

    async fn remove(self, mq: &Mq) -> anymq::Result<()> {
        self.consumer.kill().await;
        // Kafka counts a killed member until its session ends.
        eventually("the group to be removed", || async { mq.remove_group(&self.topic, "g").await.is_ok() })
            .await;
        mq.remove_topic(&self.topic).await
    }
}

async fn peak_mib(process: u32) -> u64 {
    let mut peak = 0;
    for _ in 0..100 {
        tokio::time::sleep(SETTLE / 100).await;
        peak = peak.max(resident_mib(process));
    }
    peak
}

async fn small_messages(broker: Broker, mq: &Mq) -> anymq::Result<Vec<u64>> {
    let mut blocked = Blocked::start(broker, unique("backlog"), &[]).await;
    let (mut published, mut figures) = (0, Vec::new());
    for backlog in [0, 100_000, 1_000_000] {
        while published < backlog {
            let receipts =
                mq.publish_all(&blocked.topic, vec![QueueMessage::new(vec![b'x'; 256]); 10_000]).await;
            published += receipts.into_result()?.len();
        }
        figures.push(blocked.mib().await);
    }
    blocked.remove(mq).await.map(|()| figures)
}

/// The backlog is there first, so the broker sends as much of it as it may.
async fn large_messages(broker: Broker, mq: &Mq, ordered: bool) -> anymq::Result<u64> {
    let topic = unique("backlog");
    mq.declare(&topic, "g").ordered(ordered).await?;
    let payload = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(LARGE_BYTES));
    for _ in 0..30 {
        let messages = (0..20).map(|key| QueueMessage::new(payload.clone()).with_key(key.to_string()));
        mq.publish_all(&topic, messages).await.into_result()?;
    }
    let options: &[_] = if ordered { &["--ordered", "--concurrency", "64"] } else { &[] };
    let mut blocked = Blocked::start(broker, topic, options).await;
    let peak = blocked.mib().await.max(blocked.mib().await);
    blocked.remove(mq).await.map(|()| peak)
}

/// By how much this process grows as it serves and reads 100 endless streams of 16 KB chunks, one chunk of each.
async fn slow_streams(mq: &Mq) -> anymq::Result<u64> {
    let (topic, before) = (unique("backlog"), resident_mib(std::process::id()));
    let endless = async |_: Request<()>| Ok(stream::repeat_with(|| Ok("x".repeat(16_000))));
    let server = mq.serve(&topic).on_stream(endless).start().await?;
    let open = async |_| {
        let mut chunks = mq.remote(&topic).stream::<String>(()).await?;
        chunks.next().await.transpose().map(|_| chunks)
    };
    let streams = join_all((0..100).map(open)).await.into_iter().collect::<anymq::Result<Vec<_>>>()?;
    let growth = peak_mib(std::process::id()).await.saturating_sub(before);
    drop(streams);
    server.close().await?;
    mq.remove_group(&topic, "default").await?;
    mq.remove_topic(&topic).await.map(|()| growth)
}

#[tokio::main]
async fn main() -> anymq::Result<()> {
    println!(
        "| Broker | 100 slow streams | No backlog | 100,000 | 1,000,000 | 600 of 800 KB | The same, ordered |"
    );
    for broker in Broker::named_in_arguments() {
        let mq = MessageQueueFactory::new().create(&broker.toml().parse()?).await?;
        let mut figures = vec![slow_streams(&mq).await?];
        figures.extend(small_messages(broker, &mq).await?);
        for ordered in [false, true] {
            figures.push(large_messages(broker, &mq, ordered).await?);
        }
        println!(
            "| {} | {} |",
            broker.name(),
            Vec::from_iter(figures.iter().map(|mib| format!("{mib} MiB"))).join(" | ")
        );
        mq.shutdown().await?;
    }
    Ok(())
}
