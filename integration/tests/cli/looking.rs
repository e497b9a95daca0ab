//! `topics`, `groups`, `peek`, `seek` and `remove`: what they leave alone, and what they refuse.

use anymq_integration::{Broker, cli::Running};
use anymq_testkit::eventually;
use futures::StreamExt;
use serde_json::json;

use super::site::{Site, numbers, stop};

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
    assert_eq!(site.json("status t a --json").await["backlog"], 3);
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
    site.write("wrong.toml", &format!("{toml}admin_url = '{}/wrong'", crate::pulsar::support::admin_url()));
    site.pipe("status t a --config wrong.toml", "").await.ends(0, "counted by joining it");
    for words in ["groups", "remove t --yes"] {
        site.pipe(&format!("{words} --config wrong.toml"), "").await.ends(2, "404");
    }
    stop(member).await;
    site.remove().await;
}

#[tokio::test]
async fn amqp_lists_through_an_admin_url_with_its_own_login_and_else_names_the_key() {
    let site = Site::new(Broker::Amqp);
    site.ok("declare t a").await;
    assert_eq!(site.pipe("groups", "").await.ends(0, "backends.amqp.admin_url").text(), "");
    site.pipe("remove t --yes", "").await.ends(2, "backends.amqp.admin_url");

    let toml = std::fs::read_to_string(site.path("mq.toml")).unwrap();
    for (login, status, says) in [("guest:gu%65st", 0, "1 group"), ("guest:s3cret", 1, "401")] {
        let url = crate::amqp::virtual_host::admin_url().replace("://", &format!("://{login}@"));
        site.write("login.toml", &format!("{toml}admin_url = {url:?}"));
        let listed = site.pipe("groups --config login.toml", "").await.ends(status, says);
        assert!(!listed.stderr.contains("s3cret"), "{}", listed.stderr);
    }
    site.remove().await;
}
