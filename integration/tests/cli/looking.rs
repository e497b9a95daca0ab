//! `topics`, `groups`, `peek`, `seek` and `remove`: what they leave alone, and what they refuse.

use anymq::{MessageQueueFactory, QueueMessage};
use anymq_integration::{Broker, cli::Running, driver};
use anymq_testkit::eventually;
use futures::{StreamExt, future::try_join_all};
use serde_json::json;

use super::site::{Site, numbers, stop};
use crate::{
    amqp::virtual_host::{self, VirtualHost},
    pulsar::support as pulsar_api,
};

on_every_broker!(
    a_live_group_is_looked_at_and_not_changed,
    a_mistyped_name_gets_a_suggestion_and_creates_nothing,
    nothing_is_destroyed_without_consent,
);

async fn a_live_group_is_looked_at_and_not_changed(site: &Site) {
    site.add_admin_url();
    site.backlog(&numbers(0..10)).await;
    let mq = site.connect().await;
    let mut deliveries = mq.subscribe("t", "a").prefetch(4).start_stream().await.unwrap();
    let held = deliveries.next().await.unwrap().unwrap();

    let is_counted = || async {
        let group = site.json("groups t --json").await;
        // Kafka and RocketMQ do not know what a member has read.
        let knows_unacked = !matches!(site.backend, "kafka" | "rocketmq");
        group["members"] == 1 && (group["unacked"].as_u64() > Some(0)) == knows_unacked
    };
    eventually("the member and what it holds", is_counted).await;
    assert_eq!(site.json("status t a --json").await["members"], 1);
    let peeked = site.pipe("peek t a --count 1 --json", "").await;
    assert_eq!(peeked.stderr.contains("redelivered"), site.backend == "amqp", "{}", peeked.stderr);
    assert!(peeked.text().contains("payload_text"));
    for words in ["seek t a --to latest --yes", "skip t a --id x --yes", "remove t a --yes"] {
        site.pipe(words, "").await.ends(1, "has 1 member");
    }

    let mut bodies = Vec::new();
    let mut next = Some(held);
    while let Some(delivery) = next {
        assert_eq!(delivery.attempt(), 1);
        bodies.push(delivery.message().decode_text().unwrap().parse::<u32>().unwrap());
        delivery.ack();
        next = if bodies.len() < 10 { deliveries.next().await.transpose().unwrap() } else { None };
    }
    bodies.sort_unstable();
    assert!(bodies.iter().copied().eq(0..10), "{bodies:?}");
    drop(deliveries);
    mq.shutdown().await.unwrap();
}

async fn a_mistyped_name_gets_a_suggestion_and_creates_nothing(site: &Site) {
    site.add_admin_url();
    site.ok("declare orders billing").await;
    let before = site.ok("topics --all").await;
    assert!(before.contains("orders..billing.dlq\n"), "{before}");
    for words in [
        "status orders biling",
        "peek orders biling",
        "dlq summary orders biling",
        "remove orders biling --yes",
    ] {
        site.pipe(words, "").await.ends(1, "did you mean group 'billing'?");
    }
    for words in [
        "groups ordres",
        "consume ordres --from 2h",
        "seek ordres billing --to latest --yes",
        "remove ordres --yes",
    ] {
        site.pipe(words, "").await.ends(1, "did you mean topic 'orders'?");
    }
    assert_eq!(site.ok("topics --all").await, before);
    assert_eq!(site.json("topics --json").await, json!({ "topic": "orders" }));
    assert_eq!(site.json("groups --json").await["group"], "billing");
    site.ok("remove orders billing --yes").await;
    site.ok("remove orders --yes").await;
    eventually("the topic to go", || async { site.ok("topics").await.is_empty() }).await;
}

async fn nothing_is_destroyed_without_consent(site: &Site) {
    site.add_admin_url();
    site.backlog(&numbers(0..3)).await;
    site.expect_counts(3, 0).await;
    site.pipe("remove t --yes", "").await.ends(1, "has groups: 'a'");
    site.pipe("remove t a", "").await.ends(2, "3 messages").ends(2, "--yes");
    site.pipe("seek t a --to latest", "").await.ends(2, "3 messages");
    assert_eq!(site.json("remove t a --dry-run --json").await["backlog"], 3);
    site.ok("seek t a --to latest --dry-run").await;
    let head = site.json("peek t a --count 1 --json").await;
    site.ok(&format!("skip t a --id {} --dry-run", head["message_id"].as_str().unwrap())).await;
    site.pipe("skip t a --id other --dry-run", "").await.ends(1, r#"no message with the id "other""#);
    site.expect_counts(3, 0).await;
}

#[tokio::test]
async fn without_a_working_admin_url_pulsar_says_when_it_must_join() {
    let site = Site::new(Broker::Pulsar);
    site.ok("declare t a").await;
    assert_eq!(site.json("groups --json").await["backlog"], 0);
    let member = Running::ready(&mut site.anymq("consume t --group a")).await;
    site.pipe("status t a", "").await.ends(0, "backends.pulsar.admin_url");
    site.pipe("peek t a", "").await.ends(2, "backends.pulsar.admin_url");
    let listed = site.pipe("groups --json", "").await.ends(0, "backends.pulsar.admin_url").text();
    assert!(listed.contains(r#""backlog":null"#), "{listed}");

    let toml = std::fs::read_to_string(site.path("mq.toml")).unwrap();
    site.write("wrong.toml", &format!("{toml}admin_url = '{}/wrong'", pulsar_api::admin_url()));
    site.pipe("status t a --config wrong.toml", "").await.ends(0, "counted by joining it");
    for words in ["groups", "remove t --yes"] {
        site.pipe(&format!("{words} --config wrong.toml"), "").await.ends(2, "404");
    }
    stop(member).await;
    site.ok("remove t a --yes").await;
    let mq = site.connect().await;
    assert!(mq.remove_unused_topic("t").await.unwrap_err().message().contains("backends.pulsar.admin_url"));
    mq.shutdown().await.unwrap();
}

#[tokio::test]
async fn amqp_lists_through_an_admin_url_with_its_own_login_and_else_names_the_key() {
    let site = Site::new(Broker::Amqp);
    site.ok("declare t a").await;
    assert_eq!(site.pipe("groups", "").await.ends(0, "backends.amqp.admin_url").text(), "");
    site.pipe("remove t --yes", "").await.ends(2, "backends.amqp.admin_url");

    let toml = std::fs::read_to_string(site.path("mq.toml")).unwrap();
    for (login, status, says) in [("guest:gu%65st", 0, "1 group"), ("guest:s3cret", 1, "401")] {
        let url = virtual_host::admin_url().replace("://", &format!("://{login}@"));
        site.write("login.toml", &format!("{toml}admin_url = {url:?}"));
        let listed = site.pipe("groups --config login.toml", "").await.ends(status, says);
        assert!(!listed.stderr.contains("s3cret"), "{}", listed.stderr);
    }
    site.remove().await;
}

#[tokio::test]
async fn amqp_lists_more_queues_than_one_page_of_its_api_holds() {
    let host = VirtualHost::create();
    let toml = format!("{}admin_url = {:?}", host.toml(), virtual_host::admin_url());
    let mq = MessageQueueFactory::new().create(&toml.parse().unwrap()).await.unwrap();
    // A page has 500 queues, and a group has two.
    let names: Vec<_> = (0..260).map(|number| format!("g{number:03}")).collect();
    for some in names.chunks(20) {
        try_join_all(some.iter().map(|name| mq.declare("t", name).into_future())).await.unwrap();
    }
    let groups = mq.groups(None).await.unwrap();
    assert_eq!(groups.items().iter().map(|group| group.id().group()).collect::<Vec<_>>(), names);
    mq.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_partitioned_topic_of_pulsar_is_listed_counted_and_moved_as_one() {
    let site = Site::new(Broker::Pulsar);
    site.add_admin_url();
    let path = format!("persistent/public/default/{}.t/partitions", site.prefix);
    pulsar_api::admin("PUT", &path, "3").await;
    site.ok("declare t a").await;
    let mq = site.connect().await;
    for number in 0..12 {
        mq.publish("t", QueueMessage::text(number.to_string()).with_key(format!("k{number}"))).await.unwrap();
    }
    mq.shutdown().await.unwrap();

    assert_eq!(site.ok("topics").await, "t\n");
    assert_eq!(site.json("groups --json").await["backlog"], 12);
    let peeked = site.json_lines("peek t a --count 20 --json").await;
    assert_eq!(peeked.len(), 12);
    assert!(peeked.is_sorted_by_key(|message| message["timestamp_ms"].as_u64().unwrap()), "{peeked:?}");
    site.ok(&format!("skip t a --id {} --yes", peeked[5]["message_id"].as_str().unwrap())).await;
    site.expect_counts(11, 1).await;
    site.ok("seek t a --to latest --yes").await;
    site.expect_counts(0, 1).await;
    site.ok("remove t a --yes").await;
    site.ok("remove t --yes").await;
    assert_eq!(site.ok("topics").await, "");
}

#[tokio::test]
async fn amqp_shows_a_fresh_backlog_and_nothing_going_out_of_a_group_without_members() {
    let site = Site::new(Broker::Amqp);
    site.add_admin_url();
    site.ok("declare t a").await;
    let mq = site.connect().await;
    let mut watch = mq.watch_groups(Some("t"));
    let mut published = 0;
    let has_rate_in = async || {
        mq.publish("t", "x").await.unwrap();
        published += 1;
        let groups = watch.read().await.unwrap();
        let group = &groups.items()[0];
        assert_eq!((group.backlog(), group.rate_out().unwrap_or(0.0)), (Some(published), 0.0));
        group.rate_in() > Some(0.0)
    };
    driver::eventually(has_rate_in).await;
    mq.shutdown().await.unwrap();
    site.remove().await;
}
