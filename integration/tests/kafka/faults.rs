//! Brokers that are absent, cut off or restarted.

use std::{collections::BTreeSet, sync::mpsc, time::Duration};

use anymq_core::{ErrorKind, Group, GroupSpec, Outbound, QueueMessage, now_ms};
use anymq_integration::{Broker, private::PrivateBroker};
use serde_json::json;
use tokio::{
    net::TcpListener,
    time::{Instant, sleep, timeout},
};

use super::support::*;

#[tokio::test]
async fn a_broker_that_does_not_answer_is_named_with_the_key_to_change() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = silent.local_addr().unwrap().to_string();
    let settings = settings(json!({ "url": url })).with_connect_timeout(Duration::from_secs(1));
    let error = Kafka::connect(&settings).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.message().contains(&url) && error.message().contains("backends.kafka.url"), "{error}");
}

#[tokio::test]
async fn closing_sends_what_is_still_queued() {
    let (kafka, spec) = (Kafka::with(json!({ "options": { "linger.ms": 500 } })).await, group("flush"));
    kafka.declare(&spec).await.unwrap();
    kafka.publish(spec.topic(), numbered(0..1000)).await;
    // The client for large batches knows the topic now, so the first poll queues the whole batch.
    let unconfirmed = Box::pin(kafka.try_publish(spec.topic(), numbered(1000..2000)));
    _ = futures::future::poll_immediate(unconfirmed).await;
    kafka.0.close().await.unwrap();
    assert_eq!(kafka.0.ping().await.unwrap_err().kind(), ErrorKind::Closed);
    Kafka::new().await.await_backlog(&spec, 2000).await;
}

/// One broker serves four scenes, since starting it is what takes the time.
#[tokio::test]
async fn a_connection_outlasts_cuts_and_a_restart_and_closes_while_the_broker_is_silent() {
    let broker = PrivateBroker::setup(Broker::Kafka).proxied().start().await;
    let kafka = Kafka::with(json!({ "url": broker.url(), "partitions": 1 })).await;
    one_key_keeps_its_order_through_cuts(&broker, &kafka).await;
    a_member_and_a_delay_outlast_a_restart(&broker, &kafka).await;
    a_gap_between_two_leaders_is_passed(&broker, &kafka).await;
    nothing_blocks_the_runtime_while_the_broker_is_silent(&broker, &kafka).await;
}

async fn one_key_keeps_its_order_through_cuts(broker: &PrivateBroker, kafka: &Kafka) {
    let spec = group("cuts");
    kafka.declare(&spec).await.unwrap();
    for round in 0..3 {
        let keyed = |range| numbered(range).into_iter().map(|message| message.with_key("k")).collect();
        let first = round * 5000;
        kafka.publish(spec.topic(), keyed(first..first + 1)).await;
        let cut = async {
            broker.proxy().cut();
            broker.proxy().resume();
        };
        tokio::join!(kafka.publish(spec.topic(), keyed(first + 1..first + 5000)), cut);
    }
    let member = kafka.subscribe(&spec).await;
    assert!(numbers(&take(&*member, 15_000).await).into_iter().eq(0..15_000));
    member.close().await.unwrap();
}

async fn a_member_and_a_delay_outlast_a_restart(broker: &PrivateBroker, kafka: &Kafka) {
    let spec = group("restart");
    let member = kafka.subscribe(&spec).await;
    kafka.publish(spec.topic(), numbered(0..1)).await;
    let (_, held) = take(&*member, 1).await.remove(0);
    kafka.publish(spec.topic(), vec![QueueMessage::text("1").with_deliver_at_ms(now_ms() + 5000)]).await;
    broker.kill().await;
    eventually(async || kafka.0.ping().await.is_err()).await;
    let refused = kafka.try_publish(spec.topic(), numbered(7..8)).await.remove(0).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unavailable);

    // The outage lasts longer than the member's session.
    eventually(async || held.lease().is_revoked()).await;
    broker.restart().await;
    eventually(async || kafka.0.ping().await.is_ok()).await;
    kafka.publish(spec.topic(), numbered(2..3)).await;
    let mut seen = BTreeSet::new();
    while seen.len() < 3 {
        seen.insert(number(&handle(&*member, 1).await[0]));
    }
    assert_eq!(Vec::from_iter(seen), [0, 1, 2]);
    kafka.await_backlog(&spec, 0).await;
}

/// A transaction's marker leaves the gap. To a reader it looks like records that its client has dropped, so it looks again.
async fn a_gap_between_two_leaders_is_passed(broker: &PrivateBroker, kafka: &Kafka) {
    let spec = group("gap");
    let browsed = GroupSpec::durable(spec.topic().clone(), Group::new("browsed").unwrap());
    let overtaken = GroupSpec::durable(spec.topic().clone(), Group::new("overtaken").unwrap());
    for spec in [&spec, &browsed, &overtaken] {
        kafka.declare(spec).await.unwrap();
    }
    let batches = json!([{ "records": [{ "value": "0" }], "transaction": "commit" }]);
    peer_at(&broker.url(), "produce", json!({ "topic": spec.topic().as_str(), "batches": batches })).await;
    // The marker is written after the commit is answered.
    kafka.await_backlog(&spec, 2).await;
    broker.kill().await;
    broker.restart().await;
    // The broker loads its groups after it has begun to answer.
    eventually(async || kafka.0.backlog(&browsed).await.is_ok()).await;
    kafka.publish(spec.topic(), numbered(1..2)).await;

    let browser = kafka.0.browse(&browsed).await.unwrap();
    assert_eq!(numbers(&take(&*browser, 2).await), [0, 1]);
    assert!(browser.receive(1).await.unwrap().is_empty());
    browser.close().await.unwrap();
    let member = kafka.subscribe(&spec).await;
    assert_eq!(handle(&*member, 2).await.iter().map(number).collect::<Vec<_>>(), [0, 1]);
    kafka.await_backlog(&spec, 0).await;

    // Retention leaves a gap too. Looking again does not report its records a second time.
    peer_at(&broker.url(), "trim", json!({ "topic": spec.topic().as_str(), "before": 2 })).await;
    let (report, losses) = mpsc::channel();
    let member = kafka.subscribe(&overtaken.with_loss_listener(move |count, _| _ = report.send(count))).await;
    assert_eq!(number(&handle(&*member, 1).await[0]), 1);
    member.close().await.unwrap();
    assert_eq!(Vec::from_iter(losses.try_iter()), [Some(2)]);
}

/// The runtime has one thread, so a call that blocked would also stop the timeouts around it.
async fn nothing_blocks_the_runtime_while_the_broker_is_silent(broker: &PrivateBroker, kafka: &Kafka) {
    let spec = group("silent");
    let member = kafka.subscribe(&spec).await;
    kafka.publish(spec.topic(), numbered(0..1)).await;
    let (_, token) = take(&*member, 1).await.remove(0);
    broker.proxy().stall();
    member.ack(token);

    let batch =
        Outbound::new(spec.topic().clone(), numbered(1..2), Instant::now() + Duration::from_millis(200));
    assert_eq!(kafka.0.publish(batch).await.remove(0).unwrap_err().kind(), ErrorKind::Timeout);
    let mut closing = member.close();
    tokio::select! {
        biased;
        outcome = &mut closing => panic!("closing did not let the timer run: {outcome:?}"),
        () = sleep(Duration::from_millis(10)) => {}
    }
    assert!(timeout(PATIENCE, closing).await.unwrap().unwrap_err().is_temporary());
    timeout(PATIENCE, kafka.0.close()).await.unwrap().unwrap();

    broker.proxy().resume();
    eventually(async || broker.proxy().connections() == 0).await;
}
