//! Measures a consumer's memory while its handler is blocked and the backlog grows to 100,000 and 1,000,000 messages.
//!
//! `cargo build -p anymq-cli && cargo run -p anymq-integration --example backlog [backend...]`

use std::time::Duration;

use anymq::{MessageQueueFactory, QueueMessage};
use anymq_integration::{
    Broker,
    cli::{Running, command},
    resident_mib, unique,
};
use anymq_testkit::eventually;

async fn measure(broker: Broker) -> anymq::Result<()> {
    let (mq, topic) = (MessageQueueFactory::new().create(&broker.toml().parse()?).await?, unique("backlog"));
    let mut consume = command();
    consume.env(format!("ANYMQ_BACKENDS__{}__URL", broker.name().to_uppercase()), broker.url());
    // The handler ends with the consumer, whose pipe it writes to.
    consume.args([
        "--backend",
        broker.name(),
        "consume",
        &topic,
        "--group",
        "g",
        "--exec",
        "while printf . >&2; do sleep 1; done",
    ]);
    let mut consumer = Running::ready(&mut consume).await;
    let process = consumer.child().id().expect("it runs");

    let (mut published, mut row) = (0, format!("| {} |", broker.name()));
    for backlog in [0, 100_000, 1_000_000] {
        while published < backlog {
            let receipts = mq.publish_all(&topic, vec![QueueMessage::new(vec![b'x'; 256]); 10_000]).await;
            published += receipts.into_result()?.len();
        }
        // Time for the consumer to fetch all that it is going to.
        tokio::time::sleep(Duration::from_secs(3)).await;
        row += &format!(" {} MiB |", resident_mib(process));
    }
    println!("{row}");

    consumer.kill().await;
    // Kafka counts a killed member until its session ends.
    eventually("the group to be removed", || async { mq.remove_group(&topic, "g").await.is_ok() }).await;
    mq.remove_topic(&topic).await?;
    mq.shutdown().await
}

#[tokio::main]
async fn main() -> anymq::Result<()> {
    println!("| Broker | No backlog | 100,000 | 1,000,000 |\n|---|---|---|---|");
    for broker in Broker::named_in_arguments() {
        measure(broker).await?;
    }
    Ok(())
}
