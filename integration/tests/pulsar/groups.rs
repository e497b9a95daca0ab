//! The `ordered` setting, browsing, counting and removing.

use anymq_core::{ErrorKind, Resource};
use futures::future::join_all;
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn the_ordered_setting_binds_other_clients_until_the_group_is_removed() {
    let (first, second, spec) = (connect().await, connect().await, fresh_group());
    let ordered = spec.clone().with_ordered(true);
    declare(&first, &ordered).await.unwrap();
    publish(&first, spec.topic(), numbered(1)).await;
    assert_eq!(failure(second.subscribe(&spec).await).kind(), ErrorKind::Conflict);
    declare(&second, &ordered).await.unwrap();

    first.remove(&Resource::Group(ordered.clone())).await.unwrap();
    assert_eq!(failure(second.backlog(&spec).await).kind(), ErrorKind::NotFound);
    declare(&second, &spec).await.unwrap();
    assert_eq!(second.backlog(&spec).await.unwrap(), 0);
    assert_eq!(failure(declare(&first, &ordered).await).kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn of_clients_that_race_with_both_settings_one_side_wins() {
    let spec = fresh_group();
    let race = (0..12).map(|index| {
        let spec = spec.clone().with_ordered(index % 2 == 0);
        async move {
            let (queue, mut failure) = (connect().await, None);
            // The winner may hold the lock for longer than the others wait. The engine then tries again, too.
            anymq_integration::driver::eventually(async || {
                failure = declare(&queue, &spec).await.err().map(|error| error.kind());
                failure != Some(ErrorKind::Unavailable)
            })
            .await;
            failure
        }
    });
    let (outcomes, lost) = (join_all(race).await, Some(ErrorKind::Conflict));
    assert!(outcomes == [None, lost].repeat(6) || outcomes == [lost, None].repeat(6), "{outcomes:?}");
}

#[tokio::test]
async fn asking_about_a_missing_group_creates_nothing() {
    let (queue, spec) = (connect().await, fresh_group());
    let ask = async || {
        assert_eq!(failure(queue.backlog(&spec).await).kind(), ErrorKind::NotFound);
        assert_eq!(failure(queue.browse(&spec).await).kind(), ErrorKind::NotFound);
        queue.remove(&Resource::Group(spec.clone())).await.unwrap();
    };
    ask().await;
    assert_eq!(rest("GET", &path(spec.topic(), "stats"), "").await.0, 404);
    declare(&queue, &group(spec.topic(), "other")).await.unwrap();
    ask().await;
    assert_eq!(admin("GET", &path(spec.topic(), "subscriptions"), "").await, json!(["other"]));
}

#[tokio::test]
async fn browsing_ends_although_the_last_message_was_acked_and_more_arrive() {
    let (queue, spec) = (connect().await, fresh_group().dead_letters().unwrap().with_prefetch(4));
    declare(&queue, &spec).await.unwrap();
    assert!(take_all(&*queue.browse(&spec).await.unwrap()).await.is_empty());
    publish(&queue, spec.topic(), numbered(50)).await;
    let browser = queue.browse(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(52).skip(50)).await;
    let all = take_all(&*browser).await;
    assert_eq!(numbers(&all), Vec::from_iter(0..50));
    browser.close().await.unwrap();

    let browser = queue.browse(&spec).await.unwrap();
    ack(&*browser, take_all(&*browser).await.into_iter().skip(1).step_by(2));
    browser.close().await.unwrap();
    let rest = take_all(&*queue.browse(&spec).await.unwrap()).await;
    assert_eq!(numbers(&rest), Vec::from_iter((0..52).step_by(2)));
}

#[tokio::test]
async fn a_group_with_a_member_can_be_counted_but_not_browsed() {
    let (queue, spec) = (connect().await, fresh_group());
    let member = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(30)).await;
    assert_eq!(queue.backlog(&spec).await.unwrap(), 30);
    assert_eq!(failure(queue.browse(&spec).await).kind(), ErrorKind::Unavailable);
    assert_eq!(take(&*member, 30).await.len(), 30);
}

#[tokio::test]
async fn what_waited_for_a_member_without_permits_comes_once_that_has_left() {
    let (queue, spec) = (connect().await, fresh_group());
    let other = connect().await;
    for round in 0..4 {
        let consumer = queue.subscribe(&spec).await.unwrap();
        let idle = other.subscribe(&spec.clone().with_window(0)).await.unwrap();
        publish(&queue, spec.topic(), numbered(3).map(|message| message.with_key(format!("key {round}"))))
            .await;
        idle.close().await.unwrap();
        ack(&*consumer, take(&*consumer, 3).await);
        consumer.close().await.unwrap();
    }
}
