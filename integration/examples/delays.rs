//! Measures how late delayed messages come on each broker: when it is idle, and behind 100,000 that are due in an hour.
//!
//! `cargo run -p anymq-integration --example delays [backend...]`

use std::time::{Duration, Instant};

use anymq::{Delivery, MessageQueueFactory, Mq, QueueMessage};
use anymq_integration::{Broker, resident_mib, unique};
use anymq_testkit::Seen;

const WAITING: usize = 100_000;

/// The earliest and the latest arrival, in milliseconds after the due time.
async fn lateness(mq: &Mq, topic: &str, arrivals: &Seen<(u64, Instant)>, delays: &[u64]) -> (i64, i64) {
    let (before, sent) = (arrivals.now().len(), Instant::now());
    let message =
        |&millis: &u64| QueueMessage::text(millis.to_string()).with_delay(Duration::from_millis(millis));
    mq.publish_all(topic, delays.iter().map(message)).await.into_result().unwrap();
    let arrived = arrivals.at_least(before + delays.len()).await;
    let late = arrived[before..].iter().map(|(millis, at)| (*at - sent).as_millis() as i64 - *millis as i64);
    (late.clone().min().unwrap(), late.max().unwrap())
}

async fn measure(broker: Broker) -> anymq::Result<()> {
    let (mq, topic) = (MessageQueueFactory::new().create(&broker.toml().parse()?).await?, unique("delays"));
    let arrivals = Seen::default();
    let note = arrivals.clone();
    let handler = move |millis: u64, _: Delivery| {
        note.push((millis, Instant::now()));
        std::future::ready(Ok(()))
    };
    let subscription = mq.subscribe(&topic, "g").start_json(handler).await?;
    let (earliest, latest) =
        lateness(&mq, &topic, &arrivals, &Vec::from_iter((0..40).map(|step| 1 + step * 317))).await;

    let before = resident_mib(std::process::id());
    let far = QueueMessage::new(vec![b' '; 1024]).with_delay(Duration::from_secs(3600));
    for _ in 0..WAITING / 500 {
        mq.publish_all(&topic, vec![far.clone(); 500]).await.into_result()?;
    }
    let (_, immediate) = lateness(&mq, &topic, &arrivals, &[0]).await;
    let (_, second) = lateness(&mq, &topic, &arrivals, &[1000]).await;
    let grown = resident_mib(std::process::id()).saturating_sub(before);
    println!(
        "| {} | {earliest} to {latest} ms | {immediate} ms | {second} ms | {grown} MiB |",
        broker.name()
    );

    subscription.close().await?;
    mq.remove_group(&topic, "g").await?;
    mq.remove_topic(&topic).await?;
    mq.shutdown().await
}

#[tokio::main]
async fn main() -> anymq::Result<()> {
    println!(
        "| Broker | Late, idle | Immediate, behind {WAITING} | Due in 1 s, behind {WAITING} | Client memory grew by |"
    );
    println!("|---|---|---|---|---|");
    for broker in Broker::named_in_arguments() {
        measure(broker).await?;
    }
    Ok(())
}
