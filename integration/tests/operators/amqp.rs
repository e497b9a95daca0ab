use std::time::Duration;

use anymq::{ErrorKind, HandlerError, QueueMessage};
use anymq_integration::{Broker, program::*};
use anymq_testkit::eventually;
use serde_json::json;

use crate::amqp::virtual_host::{VirtualHost, admin_url};

const MAPPED: &str = "[topics.t.amqp]\nexchange = 'theirs'\nexchange_type = 'topic'\nrouting_key = 'k'\n";

#[tokio::test]
async fn a_publish_after_the_exchange_was_deleted_reaches_every_group_and_broadcast() {
    let host = VirtualHost::create();
    let (publisher, first, second) =
        tokio::join!(connect_to(&host, ""), connect_to(&host, ""), connect_to(&host, ""));
    let readers = [first.subscribe("t", "a"), second.subscribe("t", "b"), second.broadcast("t")];
    let readers = futures::future::join_all(readers.map(Reader::start)).await;
    publisher.publish("t", "before").await.unwrap();

    host.pika(json!([["exchange_delete", { "exchange": "anymq" }]])).await;
    publisher.publish("t", "after").await.unwrap();
    for reader in &readers {
        reader.gets(["before", "after"]).await;
        reader.reports_a_loss().await;
    }
}

#[tokio::test]
async fn a_publish_after_the_exchange_was_made_again_by_hand_reaches_a_running_and_a_paused_group() {
    let host = VirtualHost::create();
    let (publisher, first, second) =
        tokio::join!(connect_to(&host, ""), connect_to(&host, ""), connect_to(&host, ""));
    let (running, paused) =
        tokio::join!(Reader::start(first.subscribe("t", "a")), Reader::start(second.subscribe("t", "b")));
    paused.subscription.pause();
    publisher.publish("t", "before").await.unwrap();

    let again = json!({ "exchange": "anymq", "durable": true });
    host.pika(json!([["exchange_delete", { "exchange": "anymq" }], ["exchange_declare", again]])).await;
    publisher.publish("t", "after").await.unwrap();
    paused.subscription.resume();
    running.gets(["before", "after"]).await;
    paused.gets(["before", "after"]).await;
}

#[tokio::test]
async fn a_process_that_starts_after_the_exchange_was_deleted_waits_for_the_subscribers() {
    let host = VirtualHost::create();
    let member = connect_to(&host, "").await;
    let reader = Reader::start(member.subscribe("t", "g")).await;
    host.pika(json!([["exchange_delete", { "exchange": "anymq" }]])).await;
    connect_to(&host, "").await.publish("t", "after").await.unwrap();
    reader.gets(["after"]).await;
}

#[tokio::test]
async fn after_the_exchange_was_deleted_a_group_without_a_member_misses_nothing() {
    let host = VirtualHost::create();
    let (idle, busy) = tokio::join!(connect_to(&host, ""), connect_to(&host, ""));
    for topic in ["idle", "busy", "new", "delayed"] {
        idle.declare(topic, "g").await.unwrap();
    }
    idle.publish("idle", "before").await.unwrap();
    busy.publish("delayed", QueueMessage::text("x").with_delay(Duration::from_secs(4))).await.unwrap();

    host.pika(json!([["exchange_delete", { "exchange": "anymq" }]])).await;
    busy.publish("busy", "after").await.unwrap();
    // These two have never seen the exchange missing.
    idle.publish("idle", "after").await.unwrap();
    connect_to(&host, "").await.publish("new", "after").await.unwrap();
    for (topic, messages) in [("idle", 2), ("busy", 1), ("new", 1), ("delayed", 1)] {
        eventually(topic, || async { busy.status(topic, "g").await.unwrap().backlog() == messages }).await;
    }
    // Now its queue is reached both ways.
    busy.declare("busy", "g").await.unwrap();
    busy.publish("busy", "once").await.unwrap();
    assert_eq!(busy.status("busy", "g").await.unwrap().backlog(), 2);
}

#[tokio::test]
async fn a_queue_that_was_deleted_while_no_member_ran_is_reported() {
    let host = VirtualHost::create();
    connect_to(&host, "").await.declare("t", "g").await.unwrap();
    host.pika(json!([["queue_delete", { "queue": "t..g" }]])).await;
    let mq = connect_to(&host, "").await;
    Reader::start(mq.subscribe("t", "g")).await.reports_a_loss().await;
    assert_eq!(Reader::start(mq.subscribe("t", "new")).await.subscription.stats().losses(), 0);
}

#[tokio::test]
async fn a_deleted_tier_of_the_delay_ladder_is_made_again() {
    let host = VirtualHost::create();
    let mq = connect_to(&host, "").await;
    mq.declare("t", "g").await.unwrap();
    let delayed = || QueueMessage::text("x").with_delay(Duration::from_secs(3600));
    mq.publish("t", delayed()).await.unwrap();

    let highest = json!({ "queue": "anymq..delay.quorum.2097152" });
    host.pika(json!([["queue_delete", highest]])).await;
    // This channel is new, so it looks at the ladder at once.
    mq.declare("other", "g").await.unwrap();
    mq.publish("other", delayed()).await.unwrap();
    assert_eq!(host.pika(json!([["get", highest]])).await["body"], "x");
}

#[tokio::test]
async fn a_publish_after_a_joined_exchange_was_made_again_reaches_its_group() {
    let host = VirtualHost::create();
    let (publisher, member) = tokio::join!(connect_to(&host, MAPPED), connect_to(&host, MAPPED));
    let reader = Reader::start(member.subscribe("t", "g")).await;
    publisher.publish("t", "before").await.unwrap();

    let again = json!({ "exchange": "theirs", "exchange_type": "topic", "durable": true });
    host.pika(json!([["exchange_delete", { "exchange": "theirs" }], ["exchange_declare", again]])).await;
    publisher.publish("t", "after").await.unwrap();
    reader.gets(["before", "after"]).await;
}

#[tokio::test]
async fn a_publish_fails_if_no_group_was_bound_to_a_deleted_exchange_again() {
    let host = VirtualHost::create();
    let mq = connect_to(&host, MAPPED).await;
    mq.declare("t", "g").await.unwrap();
    mq.publish("t", "before").await.unwrap();

    host.pika(json!([["exchange_delete", { "exchange": "theirs" }]])).await;
    let error = mq.publish("t", "after").await.unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.message().contains("was deleted"), "{error}");
    mq.declare("t", "g").await.unwrap();
    mq.publish("t", "declared again").await.unwrap();
    assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 2);
}

#[tokio::test]
async fn a_member_whose_queue_was_deleted_reports_that_and_goes_on() {
    let host = VirtualHost::create();
    let mq = connect_to(&host, "").await;
    let reader = Reader::start(mq.subscribe("t", "g")).await;

    host.pika(json!([["queue_delete", { "queue": "t..g" }]])).await;
    reader.reports_a_loss().await;
    eventually("it has subscribed again", || async { mq.health().await.is_ok() }).await;
    mq.publish("t", "after").await.unwrap();
    reader.gets(["after"]).await;
}

#[tokio::test]
async fn a_policy_that_sets_a_dead_letter_routing_key_loses_no_delayed_message_and_is_named() {
    let host = VirtualHost::create();
    host.set_policy(".*", json!({ "dead-letter-exchange": "dlx", "dead-letter-routing-key": "dead" }));
    let mq = connect_to(&host, &format!("admin_url = {:?}\n{MAPPED}", admin_url())).await;
    for topic in ["t", "own"] {
        let reader = Reader::start(mq.subscribe(topic, "g")).await;
        mq.publish(topic, QueueMessage::text("later").with_delay(Duration::from_secs(1))).await.unwrap();
        reader.gets(["later"]).await;
    }
    assert_eq!(mq.cluster_risks().await.unwrap(), [""; 0]);

    host.set_policy("hold", json!({ "expires": 600_000 }));
    let risks = mq.cluster_risks().await.unwrap().concat();
    assert!(risks.contains("`expires`") && risks.contains("dead letters"), "{risks}");
}

#[tokio::test]
async fn an_alternate_exchange_does_not_take_a_dead_letter_whose_queue_was_deleted() {
    let host = VirtualHost::create();
    host.set_policy("^anymq$", json!({ "alternate-exchange": "amq.fanout" }));
    let catch_all = json!({ "queue": "all", "exchange": "amq.fanout" });
    host.pika(json!([["queue_declare", { "queue": "all", "durable": true }], ["queue_bind", catch_all]]))
        .await;
    let mq = connect_to(&host, "").await;
    let member = mq.subscribe("t", "g").limit(1).start(async |_| Err(HandlerError::permanent("no")));
    let member = member.await.unwrap();

    host.pika(json!([["queue_delete", { "queue": "t..g.dlq..hold" }]])).await;
    mq.publish("t", "bad").await.unwrap();
    member.closed().await.unwrap();
    assert_eq!(mq.dead_letters("t", "g").list().await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_ordered_group_on_quorum_queues_migrates_in_order() {
    let (from, to) = (VirtualHost::create(), VirtualHost::create());
    let (source, target) = tokio::join!(connect_to(&from, "queue_type = 'quorum'"), connect_to(&to, ""));
    source.declare("t", "g").ordered(true).await.unwrap();
    let sent = bodies("m", 700);
    source
        .publish_all("t", sent.iter().map(|body| QueueMessage::text(body).with_key("k")))
        .await
        .into_result()
        .unwrap();

    assert_eq!(source.migrate("t", "g", &target).await.unwrap().messages(), 700);
    assert_eq!(source.migrate("t", "g", &target).await.unwrap().messages(), 0);
    let seen = Reader::start(target.subscribe("t", "g").ordered(true)).await.seen.at_least(700).await;
    assert_eq!(seen.iter().map(|message| message.decode_text().unwrap()).collect::<Vec<_>>(), sent);
}

#[tokio::test]
async fn a_user_who_may_only_read_one_queue_consumes_it_and_a_failure_stays_in_it() {
    let mut host = VirtualHost::create();
    let sent =
        ["good", "bad"].map(|body| json!(["publish", { "exchange": "", "routing_key": "q", "body": body }]));
    host.pika(json!([["queue_declare", { "queue": "q", "durable": true }], sent[0], sent[1]])).await;
    let url = host.add_user(["^$", "^$", "^q$"]);
    let mq = connect(&(Broker::Amqp.toml_at(&url) + "[topics.t.amqp]\nqueues = { g = 'q' }")).await;

    let member = mq.subscribe("t", "g").start(async |delivery| match delivery.message().body() {
        b"good" => Ok(()),
        _ => Err(HandlerError::permanent("no")),
    });
    let member = member.await.unwrap();
    eventually("the failure shows", || async { mq.health().await.is_err() }).await;
    let stall = mq.health().await.unwrap_err().to_string();
    assert!(stall.contains("dead letter") && stall.contains("access to"), "{stall}");
    assert_eq!(member.stats().succeeded(), 1);
    member.close().await.unwrap();
    assert_eq!(host.pika(json!([["get", { "queue": "q" }]])).await["body"], "bad");
}

async fn connect_to(host: &VirtualHost, more: &str) -> anymq::Mq {
    connect(&(host.toml() + more)).await
}
