//! A handle stands for its topic's name in every call.

use anymq::{ErrorKind, MessageQueueConfig, MessageQueueFactory};
use futures::{StreamExt, TryStreamExt};

#[tokio::test]
async fn a_handle_reaches_the_topic_of_its_name_under_a_prefix() {
    let config = MessageQueueConfig::memory().with_overrides("prefix = 'shop'").unwrap();
    let mq = MessageQueueFactory::new().create(&config).await.unwrap();
    assert_eq!(mq.topic("order created").unwrap_err().kind(), ErrorKind::InvalidName);

    let orders = mq.topic("order.created").unwrap();
    assert_eq!(orders.name(), "order.created");
    let by_handle = orders.subscribe("billing").start_stream().await.unwrap();
    let broadcast = orders.broadcast().start_stream().await.unwrap();
    let by_name = mq.subscribe("order.created", "email").start_stream().await.unwrap();
    orders.publish("one").await.unwrap();
    orders.clone().publish_all(["two", "three"]).await.into_result().unwrap();
    mq.publish("order.created", "four").await.unwrap();

    for deliveries in [by_handle, broadcast, by_name] {
        let texts = deliveries.take(4).map_ok(|delivery| {
            assert_eq!(delivery.topic(), "order.created");
            let text = delivery.message().decode_text().unwrap().to_owned();
            delivery.ack();
            text
        });
        assert_eq!(texts.try_collect::<Vec<_>>().await.unwrap(), ["one", "two", "three", "four"]);
    }
    mq.shutdown().await.unwrap();
}
