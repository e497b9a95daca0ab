//! Positions, membership and what the broker remembers of a group.

use std::{collections::BTreeSet, process::Stdio, time::Duration};

use anymq_core::{ErrorKind, Group, GroupSpec, Resource, Start, Topic};
use futures::future::join_all;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::{sleep, timeout},
};

use super::support::*;

#[tokio::test]
async fn the_next_member_starts_exactly_after_the_last_ack() {
    let (kafka, spec) = (Kafka::single().await, group("next"));
    let first = kafka.subscribe(&spec).await;
    kafka.publish(spec.topic(), numbered(0..5)).await;
    handle(&*first, 3).await;
    first.close().await.unwrap();
    assert_eq!(peer("commits", json!({ "group": format!("{}..g", spec.topic()) })).await, json!([3]));
    assert_eq!(numbers(&take(&*kafka.subscribe(&spec).await, 2).await), [3, 4]);
}

#[tokio::test]
async fn one_receive_stays_within_a_small_buffer() {
    let (kafka, spec) = (Kafka::single().await, group("bytes").with_buffer_bytes(100_000));
    kafka.declare(&spec).await.unwrap();
    kafka.publish(spec.topic(), large(50, 10_000).collect()).await;
    let member = kafka.subscribe(&spec).await;
    let mut received = 0;
    while received < 50 {
        let batch = timeout(PATIENCE, member.receive(50)).await.unwrap().unwrap();
        assert!(batch.len() <= 10, "{} messages", batch.len());
        received += batch.len();
    }
}

#[tokio::test]
async fn large_records_after_small_ones_overfill_a_receive_by_at_most_the_clients_queue() {
    // Compressed, they all come in the first fetches.
    let kafka = Kafka::with(json!({ "partitions": 1, "options": { "compression.type": "zstd" } })).await;
    let spec = group("growing").with_buffer_bytes(16 << 20);
    kafka.declare(&spec).await.unwrap();
    kafka.publish(spec.topic(), large(63, 10).chain(large(20, 800_000)).collect()).await;
    let member = kafka.subscribe(&spec).await;
    let mut received = 0;
    while received < 83 {
        let batch = timeout(PATIENCE, member.receive(1000)).await.unwrap().unwrap();
        received += batch.len();
        let bytes: usize = batch.into_iter().map(|inbound| inbound.into_parts().0.body().len()).sum();
        assert!(bytes <= 4 << 20, "{bytes} bytes");
    }
}

#[tokio::test]
async fn acks_are_committed_while_the_runtime_is_blocked() {
    let (kafka, spec) = (Kafka::single().await, group("blocked"));
    let member = kafka.subscribe(&spec).await;
    kafka.publish(spec.topic(), numbered(0..3)).await;
    handle(&*member, 3).await;
    // The test's runtime has one thread, which waits here for the other.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let other = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            other.block_on(kafka.await_backlog(&spec, 0));
        });
    });
    member.close().await.unwrap();
}

#[tokio::test]
async fn a_fenced_members_replacement_takes_its_place_back() {
    let (kafka, spec) = (Kafka::single().await, group("fenced"));
    let (fenced, name) = (kafka.subscribe(&spec).await, format!("{}..g", spec.topic()));
    kafka.publish(spec.topic(), numbered(0..1)).await;
    take(&*fenced, 1).await;
    let members = peer("members", json!({ "group": name })).await;
    peer("usurp", json!({ "topic": spec.topic().as_str(), "group": name, "instance": members[0] })).await;
    assert!(timeout(PATIENCE, fenced.receive(1)).await.unwrap().unwrap_err().is_temporary());
    fenced.close().await.unwrap_or_else(|error| assert!(error.is_temporary()));

    // This makes a client of the same group, which must leave the id to the replacement.
    assert_eq!(kafka.backlog(&spec).await, 1);
    let replacement = kafka.subscribe(&spec).await;
    assert_eq!(numbers(&take(&*replacement, 1).await), [0]);
    assert_eq!(peer("members", json!({ "group": name })).await, members);
}

/// The test runs itself a second time, as the member that is killed.
#[tokio::test]
async fn a_killed_members_unfinished_message_goes_to_the_next_though_later_ones_were_acked() {
    const VICTIM: &str = "ANYMQ_TEST_KAFKA_VICTIM";
    let kafka = Kafka::with(json!({ "partitions": 1, "session_timeout": "6s" })).await;
    if let Ok(name) = std::env::var(VICTIM) {
        let spec = GroupSpec::durable(Topic::new(&name).unwrap(), Group::new("g").unwrap());
        let member = kafka.subscribe(&spec).await;
        let others = take(&*member, 10).await.into_iter().filter(|(message, _)| number(message) != 2);
        others.for_each(|(_, token)| member.ack(token));
        println!("acked");
        return sleep(2 * PATIENCE).await;
    }
    let spec = group("killed");
    kafka.declare(&spec).await.unwrap();
    kafka.publish(spec.topic(), numbered(0..10)).await;
    let mut victim = Command::new(std::env::current_exe().unwrap());
    victim.args(["a_killed_members_unfinished_message", "--nocapture"]).env(VICTIM, spec.topic().as_str());
    let mut victim = victim.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().expect("the member acks").ends_with("acked") {}
    kafka.await_backlog(&spec, 8).await;
    victim.kill().await.unwrap();
    assert_eq!(numbers(&take(&*kafka.subscribe(&spec).await, 8).await), Vec::from_iter(2..10));
}

#[tokio::test]
async fn gaps_left_by_transactions_hold_no_commit_back() {
    let (kafka, spec) = (Kafka::single().await, group("gaps"));
    let member = kafka.subscribe(&spec).await;
    let batches = json!([
        { "records": [{ "value": "0" }], "transaction": "commit" },
        { "records": [{ "value": "99" }], "transaction": "abort" },
        { "records": [{ "value": "1" }] },
    ]);
    peer("produce", json!({ "topic": spec.topic().as_str(), "batches": batches })).await;
    assert_eq!(handle(&*member, 2).await.iter().map(number).collect::<Vec<_>>(), [0, 1]);
    kafka.await_backlog(&spec, 0).await;
}

#[tokio::test]
async fn a_rebalance_revokes_what_is_held_and_a_late_ack_commits_nothing() {
    let (kafka, spec) = (Kafka::single().await, group("late"));
    let first = kafka.subscribe(&spec).await;
    kafka.publish(spec.topic(), numbered(0..3)).await;
    handle(&*first, 1).await;
    let held = take(&*first, 2).await;
    kafka.subscribe(&spec).await.close().await.unwrap();
    eventually(async || held.iter().all(|(_, token)| token.lease().is_revoked())).await;

    assert_eq!(numbers(&take(&*first, 2).await), [1, 2]);
    held.into_iter().for_each(|(_, token)| first.ack(token));
    first.close().await.unwrap();
    assert_eq!(kafka.0.backlog(&spec).await.unwrap(), 2);
}

#[tokio::test]
async fn members_that_have_subscribed_share_one_unkeyed_batch_without_duplicates() {
    let (kafka, spec) = (Kafka::new().await, group("share"));
    let members = [kafka.subscribe(&spec).await, kafka.subscribe(&spec).await];
    kafka.publish(spec.topic(), numbered(0..8)).await;
    let shares = join_all(members.iter().map(|member| handle(&**member, 4))).await;
    assert_eq!(shares.iter().flatten().map(number).collect::<BTreeSet<_>>(), (0..8).collect());
}

#[tokio::test]
async fn a_member_that_is_not_asked_for_messages_outlasts_the_poll_interval_and_skips_none() {
    let table = json!({ "session_timeout": "6s", "options": { "max.poll.interval.ms": 6000 } });
    let (kafka, spec) = (Kafka::with(table).await, group("stalled"));
    kafka.declare(&spec).await.unwrap();
    kafka.publish(spec.topic(), numbered(0..8000)).await;
    let member = kafka.subscribe(&spec).await;
    let held = take(&*member, 1).await;
    // The time itself is what is tested: the client leaves its group after six seconds without a poll.
    sleep(Duration::from_secs(9)).await;

    let rest = take(&*member, 7999).await;
    assert!(!held[0].1.lease().is_revoked());
    assert_eq!(
        numbers(&held).into_iter().chain(numbers(&rest)).collect::<BTreeSet<_>>(),
        (0..8000).collect()
    );
}

#[tokio::test]
async fn a_subscribe_that_is_dropped_while_it_joins_leaves_no_member_behind() {
    let (kafka, spec) = (Kafka::with(json!({ "session_timeout": "10m" })).await, group("dropped"));
    let first = kafka.subscribe(&spec).await;
    kafka.publish(spec.topic(), numbered(0..4)).await;
    // Unacked messages make the first member slow to rejoin, so these are dropped in mid-join.
    for patience in [100, 300] {
        _ = timeout(Duration::from_millis(patience), kafka.0.subscribe(&spec)).await;
    }
    first.close().await.unwrap();
    eventually(async || kafka.0.browse(&spec).await.is_ok()).await;
    assert_eq!(kafka.0.backlog(&spec).await.unwrap(), 4);
}

#[tokio::test]
async fn declaring_fixes_the_start_once() {
    let (kafka, spec) = (Kafka::new().await, group("start"));
    kafka.publish(spec.topic(), numbered(0..3)).await;
    assert_eq!(kafka.0.backlog(&spec).await.unwrap_err().kind(), ErrorKind::NotFound);
    kafka.declare(&spec).await.unwrap();
    kafka.publish(spec.topic(), numbered(3..5)).await;
    kafka.declare(&spec).await.unwrap();
    kafka.declare(&spec.clone().with_start(Start::Earliest)).await.unwrap();
    assert_eq!(kafka.0.backlog(&spec).await.unwrap(), 2);

    kafka.0.remove(&Resource::Group(spec.clone())).await.unwrap();
    kafka.declare(&spec.clone().with_start(Start::Earliest)).await.unwrap();
    assert_eq!(kafka.0.backlog(&spec).await.unwrap(), 5);
}

#[tokio::test]
async fn a_group_that_many_declare_at_once_gets_what_each_then_publishes() {
    let (kafka, spec) = (Kafka::new().await, group("race"));
    let declare_and_publish = async |n| {
        kafka.declare(&spec).await.unwrap();
        kafka.publish(spec.topic(), numbered(n..n + 1)).await;
    };
    join_all((0..8).map(declare_and_publish)).await;
    assert_eq!(kafka.0.backlog(&spec).await.unwrap(), 8);
}

#[tokio::test]
async fn another_connection_learns_that_a_group_is_ordered_also_after_commits() {
    let (kafka, other, spec) = (Kafka::single().await, Kafka::new().await, group("mark").with_ordered(true));
    let unordered = spec.clone().with_ordered(false);
    let member = kafka.subscribe(&spec).await;
    assert_eq!(other.declare(&unordered).await.unwrap_err().kind(), ErrorKind::Conflict);
    kafka.publish(spec.topic(), numbered(0..1)).await;
    handle(&*member, 1).await;
    member.close().await.unwrap();
    assert_eq!(other.0.subscribe(&unordered).await.err().unwrap().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn a_group_with_members_can_be_neither_browsed_nor_removed() {
    let (kafka, spec) = (Kafka::new().await, group("attended"));
    let member = kafka.subscribe(&spec).await;
    assert_eq!(kafka.0.browse(&spec).await.err().unwrap().kind(), ErrorKind::Unavailable);
    let refused = kafka.0.remove(&Resource::Group(spec.clone())).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unavailable, "{refused}");
    member.close().await.unwrap();
    let browser = kafka.0.browse(&spec).await.unwrap();
    assert!(timeout(PATIENCE, browser.receive(1)).await.unwrap().unwrap().is_empty());
}

#[tokio::test]
async fn dead_letters_outlive_their_groups_offsets_and_removed_ones_stay_removed() {
    let (kafka, letters) = (Kafka::new().await, group("letters").dead_letters().unwrap());
    kafka.declare(&letters).await.unwrap();
    kafka.publish(letters.topic(), numbered(0..5)).await;
    let browser = kafka.0.browse(&letters).await.unwrap();
    handle(&*browser, 2).await;
    browser.close().await.unwrap();
    peer("expire", json!({ "group": format!("{}..hold", letters.topic()) })).await;

    assert_eq!(kafka.0.backlog(&letters).await.unwrap(), 3);
    kafka.declare(&letters).await.unwrap();
    let browser = kafka.0.browse(&letters).await.unwrap();
    kafka.publish(letters.topic(), numbered(5..6)).await;
    assert_eq!(numbers(&take(&*browser, 3).await), [2, 3, 4]);
    assert!(timeout(PATIENCE, browser.receive(1)).await.unwrap().unwrap().is_empty());
}

#[tokio::test]
async fn a_broadcast_starts_where_it_subscribed_and_leaves_no_group() {
    let (kafka, topic) = (Kafka::new().await, topic("broadcast"));
    for round in 0..10 {
        let listener = kafka.subscribe(&GroupSpec::broadcast(topic.clone())).await;
        kafka.publish(&topic, numbered(round..round + 1)).await;
        assert_eq!(number(&handle(&*listener, 1).await[0]), round);
        listener.close().await.unwrap();
    }
    assert_eq!(peer("groups", json!({ "containing": topic.as_str() })).await, json!([]));
}
