//! Where groups start, what they commit, and how queues change hands.

use std::time::Duration;

use anymq_core::{ErrorKind, QueueMessage, Resource, Start};
use tokio::time::timeout;

use super::support::*;

#[tokio::test]
async fn a_new_group_on_a_young_topic_starts_at_the_end_and_keeps_that_start() {
    let (rocket, other, spec) = (Rocket::new().await, Rocket::new().await, group("start"));
    rocket.publish(spec.topic(), numbered(0..8)).await;
    other.declare(&spec).await.unwrap();
    rocket.publish(spec.topic(), numbered(8..16)).await;
    rocket.declare(&spec.clone().with_start(Start::Earliest)).await.unwrap();
    assert_eq!(rocket.backlog(&spec).await, 8);
    assert_eq!(sorted(numbers(&handle(&*rocket.subscribe(&spec).await, 8).await)), Vec::from_iter(8..16));
}

#[tokio::test]
async fn a_group_that_has_lost_its_offsets_starts_at_the_earliest() {
    let (rocket, spec) = (Rocket::new().await, group("lost"));
    rocket.declare(&spec).await.unwrap();
    // The broker drops a topic's offsets with it, and keeps the group.
    rocket.remove_topic(spec.topic()).await;
    rocket.publish(spec.topic(), numbered(0..8)).await;
    assert_eq!(rocket.backlog(&spec).await, 8);
    assert_eq!(sorted(numbers(&handle(&*rocket.subscribe(&spec).await, 8).await)), Vec::from_iter(0..8));
}

#[tokio::test]
async fn the_broker_remembers_whether_a_group_is_ordered() {
    let (rocket, other) = (Rocket::new().await, Rocket::new().await);
    for ordered in [true, false] {
        let spec = group("ordered").with_ordered(ordered);
        let opposite = spec.clone().with_ordered(!ordered);
        rocket.declare(&spec).await.unwrap();
        assert_eq!(other.declare(&opposite).await.unwrap_err().kind(), ErrorKind::Conflict);
        other.declare(&spec).await.unwrap();
        rocket.0.remove(&Resource::Group(spec)).await.unwrap();
        other.declare(&opposite).await.unwrap();
    }
}

#[tokio::test]
async fn asking_about_a_missing_group_does_not_create_it() {
    let (rocket, spec) = (Rocket::new().await, group("missing"));
    rocket.publish(spec.topic(), numbered(0..4)).await;
    for _ in 0..2 {
        assert_eq!(rocket.0.backlog(&spec).await.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(rocket.0.browse(&spec).await.err().unwrap().kind(), ErrorKind::NotFound);
    }
}

#[tokio::test]
async fn a_crash_gives_back_everything_from_the_first_unacked_message() {
    let (rocket, spec) = (Rocket::single().await, group("crash"));
    let consumer = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), numbered(0..10)).await;
    let (_, mut tokens) = take(&*consumer, 10).await;
    tokens.remove(4);
    tokens.into_iter().rev().for_each(|token| consumer.ack(token));
    eventually(async || rocket.backlog(&spec).await == 6).await;
    drop(consumer);
    assert_eq!(numbers(&handle(&*rocket.subscribe(&spec).await, 6).await), Vec::from_iter(4..10));
}

#[tokio::test]
async fn a_clean_close_commits_exactly_what_was_acked() {
    let (rocket, spec) = (Rocket::new().await, group("close"));
    let first = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), numbered(0..1000)).await;
    let mut seen = handle(&*first, 10).await;
    first.close().await.unwrap();
    assert_eq!(rocket.backlog(&spec).await, 990);
    seen.extend(handle(&*rocket.subscribe(&spec).await, 990).await);
    assert_eq!(sorted(numbers(&seen)), Vec::from_iter(0..1000));
}

#[tokio::test]
async fn an_idle_member_closes_without_waiting_for_its_pulls() {
    let (rocket, spec) = (Rocket::new().await, group("idle"));
    let consumer = rocket.subscribe(&spec).await;
    // The broker holds each pull for at least 15 s.
    timeout(Duration::from_secs(10), consumer.close()).await.unwrap().unwrap();
}

#[tokio::test]
async fn members_split_one_batch_and_the_survivor_takes_over() {
    let (rocket, spec) = (Rocket::new().await, group("split"));
    let (first, second) = (rocket.subscribe(&spec).await, rocket.subscribe(&spec).await);
    rocket.publish(spec.topic(), numbered(0..40)).await;
    let mut seen = handle(&*first, 20).await;
    seen.extend(handle(&*second, 20).await);
    second.close().await.unwrap();
    rocket.publish(spec.topic(), numbered(40..80)).await;
    seen.extend(handle(&*first, 40).await);
    assert_eq!(sorted(numbers(&seen)), Vec::from_iter(0..80));
}

#[tokio::test]
async fn a_newcomer_gets_unfinished_work_only_once_it_is_taken_from_its_holder() {
    let (rocket, spec) = (Rocket::new().await, group("handover").with_ordered(true));
    let first = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), numbered(0..8)).await;
    let (messages, tokens) = take(&*first, 8).await;
    let second = rocket.subscribe(&spec).await;
    let held = messages.into_iter().zip(&tokens);
    let revoked: Vec<_> =
        held.filter(|(_, token)| token.lease().is_revoked()).map(|(message, _)| message).collect();
    assert_eq!(sorted(numbers(&take(&*second, 4).await.0)), sorted(numbers(&revoked)));
    // Late acks cover only the queues that the first member still has.
    tokens.into_iter().for_each(|token| first.ack(token));
    first.close().await.unwrap();
    assert_eq!(rocket.backlog(&spec).await, 4);
}

#[tokio::test]
async fn the_broker_filters_by_tag_and_the_group_passes_what_it_skipped() {
    let (rocket, spec) = (Rocket::single().await, group("tags").with_tags(vec!["a".into(), "b".into()]));
    rocket.declare(&spec).await.unwrap();
    let tagged = |(message, tag): (QueueMessage, _)| message.with_tag(tag);
    rocket
        .publish(spec.topic(), numbered(0..4).into_iter().zip(["a", "x", "b", "x"]).map(tagged).collect())
        .await;
    let consumer = rocket.subscribe(&spec).await;
    assert_eq!(numbers(&handle(&*consumer, 2).await), [0, 2]);
    eventually(async || rocket.backlog(&spec).await == 0).await;
}

#[tokio::test]
async fn browsing_ends_where_the_topic_ended_and_removes_only_what_is_acked() {
    let (rocket, spec) = (Rocket::new().await, group("browse").dead_letters().unwrap());
    rocket.declare(&spec).await.unwrap();
    rocket.publish(spec.topic(), numbered(0..300)).await;
    let browser = rocket.0.browse(&spec).await.unwrap();
    rocket.publish(spec.topic(), numbered(300..301)).await;
    handle(&*browser, 5).await;
    assert_eq!(numbers(&take(&*browser, 295).await.0), Vec::from_iter(5..300));
    assert!(browser.receive(1).await.unwrap().is_empty());
    browser.close().await.unwrap();
    assert_eq!(rocket.backlog(&spec).await, 296);
}
