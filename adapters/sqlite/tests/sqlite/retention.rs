//! What stays in the file, and for how long.

use anymq::Start;
use anymq_testkit::eventually;

use super::*;

async fn until_empty(site: &Site, table: &str) {
    let count = format!("SELECT count(*) FROM {table}");
    eventually(&format!("{table} is empty"), || async { site.number(&count) == 0 }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn past_the_retention_a_message_cannot_be_replayed_but_still_waits_for_its_groups() {
    let site = Site::new();
    let mq = site.connect("retention = '100ms'").await.unwrap();
    mq.declare("t", "slow").await.unwrap();
    mq.publish("t", "old").await.unwrap();
    until_empty(&site, "history").await;

    mq.declare("t", "late").start_at(Start::Earliest).await.unwrap();
    assert_eq!(mq.status("t", "late").await.unwrap().backlog(), 0);
    let (_member, seen) = listen(mq.subscribe("t", "slow")).await;
    assert_eq!(bodies(&seen.at_least(1).await), ["old"]);
    until_empty(&site, "messages").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_does_not_grow_with_what_has_passed_through_it() {
    let site = Site::new();
    let mq = site.connect("retention = '100ms'").await.unwrap();
    let _member = listen(mq.subscribe("t", "g")).await;
    // It stays at the front of the tables.
    mq.declare("stuck", "g").await.unwrap();
    mq.publish("stuck", "x").await.unwrap();
    for _ in 0..5 {
        mq.publish_all("t", vec!["x".repeat(10_000); 200]).await.into_result().unwrap();
        until_empty(&site, "messages WHERE id > 1").await;
    }
    let bytes = site.number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
    assert!(bytes < 3_000_000, "2 MB at a time have made it {bytes} bytes long");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_from_the_future_keeps_no_other() {
    let site = Site::new();
    let mq = site.mq().await;
    mq.publish_all("t", ["ahead", "old"]).await.into_result().unwrap();
    site.sql().execute("UPDATE history SET stored_at = iif(message_id = 1, 2 * stored_at, 0)", []).unwrap();
    until_empty(&site, "messages").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broadcast_subscriber_that_is_stuck_keeps_nothing_past_the_retention() {
    let site = Site::new();
    let mq = site.connect("retention = '100ms'").await.unwrap();
    let (resume, stuck) = tokio::sync::watch::channel(false);
    let handler = move |_| {
        let mut stuck = stuck.clone();
        async move {
            _ = stuck.wait_for(|&resumed| resumed).await;
            Ok(())
        }
    };
    let listener = mq.broadcast("t").start(handler).await.unwrap();
    mq.publish_all("t", vec!["x"; 2000]).await.into_result().unwrap();
    until_empty(&site, "messages").await;
    resume.send_replace(true);
    eventually("a loss is reported", || async { listener.stats().losses() > 0 }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn removing_a_topic_removes_its_messages() {
    let site = Site::new();
    let mq = site.mq().await;
    mq.declare("t", "g").await.unwrap();
    mq.publish("t", "x").await.unwrap();
    mq.remove_topic("t").await.unwrap();
    assert_eq!(site.number("SELECT count(*) FROM messages"), 0);
}
