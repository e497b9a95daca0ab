//! Typed topics: what their codecs write, what they refuse, and which failures are permanent.

use std::{collections::HashMap, time::Duration};

use anymq::{ErrorKind, HandlerError, HandlerResult, QueueMessage, TestMq, Typed};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    cents: u32,
}

async fn note<T: Send>(seen: UnboundedSender<T>, value: Typed<T>) -> HandlerResult {
    seen.send(value.into_inner()).map_err(|_| "the test has ended".into())
}

async fn letters(mq: &TestMq) -> Vec<(u32, String)> {
    mq.wait_until_done("t", "g").await.unwrap();
    let letters = mq.dead_letters("t", "g").list().await.unwrap();
    letters.iter().map(|letter| (letter.origin().unwrap().attempts(), letter.error_msg().into())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_value_arrives_with_its_content_type_and_the_properties_of_its_publish() {
    let (mq, (seen, mut handled)) = (TestMq::new().await.unwrap(), unbounded_channel());
    let orders = mq.topic("t").unwrap().json::<Order>();
    let subscribe = orders.subscribe("g").concurrency(2).state(seen).ordered(true);
    let _subscription = subscribe.start(async |seen, order| Ok(seen.send(order)?)).await.unwrap();

    let publish = orders.clone().publish(&Order { cents: 5 }).key("A1").id("m1").header("h", "v").tag("new");
    publish.delay(Duration::from_secs(60)).ttl(Duration::from_secs(90)).await.unwrap();
    let order = handled.recv().await.unwrap();
    let message = order.delivery().message();
    assert_eq!((order.cents, message.body()), (5, &br#"{"cents":5}"#[..]));
    assert_eq!((message.content_type(), message.message_id()), (Some("application/json"), "m1"));
    assert_eq!((message.key(), message.header("h"), message.tag()), (Some("A1"), Some("v"), Some("new")));
    let after_s = |time_ms: Option<u64>| (time_ms.unwrap() - message.timestamp_ms().unwrap()) / 1000;
    assert_eq!((after_s(message.deliver_at_ms()), after_s(message.expires_at_ms())), (60, 90));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_decoded_is_a_dead_letter_after_one_attempt_with_the_reason() {
    let (mq, (seen, mut handled)) = (TestMq::new().await.unwrap(), unbounded_channel());
    let orders = mq.topic("t").unwrap().json::<Order>();
    let _subscription = orders.subscribe("g").state(seen).start(note).await.unwrap();
    let order = QueueMessage::text(r#"{"cents":1}"#);
    let good = ["", "Application/JSON; charset=utf-8", "application/cloudevents+json"];
    mq.publish("t", order.clone()).await.unwrap();
    mq.publish_all("t", good.map(|name| order.clone().with_content_type(name))).await.into_result().unwrap();

    let bad = [
        (QueueMessage::text(r#"{"cents":"many"}"#), "expected u32"),
        (QueueMessage::new(vec![0xff]), "expected value"),
        (QueueMessage::default(), "it has no payload"),
        (order.with_content_type("text/xml\n"), r"its content type is 'text/xml\n'"),
    ];
    for (message, _) in &bad {
        mq.publish("t", message.clone()).await.unwrap();
    }
    let letters = letters(&mq).await;
    assert_eq!((letters.len(), handled.recv_many(&mut Vec::new(), 9).await), (bad.len(), 4));
    for ((attempts, reason), (_, expected)) in letters.iter().zip(bad) {
        assert!(*attempts == 1 && reason.contains("Order") && reason.contains(expected), "{reason}");
    }
}

async fn parse_an_answer(permanent: bool, _: Typed<Order>) -> HandlerResult {
    let parsed = serde_json::from_str::<u32>("<html>Bad gateway</html>");
    if permanent {
        parsed.map_err(HandlerError::permanent)?;
    } else {
        parsed?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_handlers_own_failure_to_parse_is_retried_unless_it_says_otherwise() {
    for (permanent, attempts) in [(false, 3), (true, 1)] {
        let mq = TestMq::new().await.unwrap();
        let orders = mq.topic("t").unwrap().json::<Order>();
        let _subscription = orders.subscribe("g").state(permanent).start(parse_an_answer).await.unwrap();
        orders.publish(&Order { cents: 1 }).await.unwrap();
        assert_eq!(letters(&mq).await[0].0, attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn one_bad_message_in_a_batch_is_the_only_dead_letter() {
    let (mq, (seen, mut handled)) = (TestMq::new().await.unwrap(), unbounded_channel());
    let numbers = mq.topic("t").unwrap().json::<u32>();
    let started =
        numbers.subscribe("g").state(seen).start_batch(3, Duration::from_secs(1), async |seen, batch| {
            batch.iter().try_for_each(|number| Ok(seen.send(**number)?))
        });
    let _subscription = started.await.unwrap();
    mq.publish_all("t", ["1", "two", "3"]).await.into_result().unwrap();

    assert_eq!(letters(&mq).await.len(), 1);
    let mut all = Vec::new();
    handled.recv_many(&mut all, 9).await;
    all.sort_unstable();
    assert_eq!(all, [1, 3]);
}

#[tokio::test]
async fn a_value_that_cannot_be_encoded_fails_alone() {
    let mq = TestMq::new().await.unwrap();
    let maps = mq.topic("t").unwrap().json::<HashMap<(u8, u8), u8>>();
    let (good, bad) = (HashMap::new(), HashMap::from([((1, 2), 3)]));
    let error = maps.publish(&bad).key("k").await.unwrap_err();
    assert_eq!(
        (error.kind(), error.operation(), error.topic()),
        (ErrorKind::InvalidMessage, Some("publish"), Some("t"))
    );
    assert!(error.message().contains("key must be a string"), "{error}");

    let results = maps.publish_all([&good, &bad, &good]).await;
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(mq.published("t").unwrap().len(), 2);
}

#[cfg(feature = "protobuf")]
#[tokio::test(start_paused = true)]
async fn protobuf_writes_the_standard_encoding_and_refuses_json() {
    #[derive(Clone, PartialEq, prost::Message)]
    struct Price {
        #[prost(uint32, tag = "1")]
        cents: u32,
    }

    let (mq, (seen, mut handled)) = (TestMq::new().await.unwrap(), unbounded_channel());
    let prices = mq.topic("t").unwrap().codec::<Price, _>(anymq::Protobuf);
    let _subscription = prices.subscribe("g").state(seen).start(note).await.unwrap();
    for (cents, bytes) in [(150, &[0x08, 0x96, 0x01][..]), (0, &[])] {
        let receipt = prices.publish(&Price { cents }).await.unwrap();
        assert_eq!(receipt.message().body(), bytes);
        assert_eq!(receipt.message().content_type(), Some("application/x-protobuf"));
        assert_eq!(handled.recv().await.unwrap().cents, cents);
    }

    mq.publish("t", QueueMessage::json(&1).unwrap()).await.unwrap();
    mq.publish("t", vec![0x08, 0x96]).await.unwrap();
    let letters = letters(&mq).await;
    assert!(letters[0].1.contains("application/json") && letters[1].1.contains("varint"), "{letters:?}");
}
