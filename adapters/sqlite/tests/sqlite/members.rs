//! How members share a group.

use std::collections::BTreeSet;

use anymq_testkit::eventually;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn every_member_of_an_ordered_group_has_keys_of_its_own() {
    let site = Site::new();
    let mut members = Vec::new();
    for _ in 0..3 {
        let mq = site.mq().await;
        members.push((listen(mq.subscribe("t", "g").ordered(true)).await, mq));
    }
    let message = |number: u32| QueueMessage::text(number.to_string()).with_key(format!("k{}", number % 30));
    site.mq().await.publish_all("t", (0..300).map(message)).await.into_result().unwrap();

    let seen = || members.iter().map(|((_, seen), _)| seen.now());
    eventually("all are handled", || async { seen().map(|seen| seen.len()).sum::<usize>() == 300 }).await;
    let keys = seen().map(|seen| BTreeSet::from_iter(seen.iter().map(QueueMessage::key)).len());
    let keys: Vec<_> = keys.collect();
    assert!(keys.iter().sum::<usize>() == 30 && !keys.contains(&0), "{keys:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_whose_topic_is_removed_reports_that_and_goes_on() {
    let site = Site::new();
    let (mq, operator) = (site.mq().await, site.mq().await);
    let (member, seen) = listen(mq.subscribe("t", "g")).await;
    operator.remove_topic("t").await.unwrap();
    eventually("a loss is reported", || async { member.stats().losses() > 0 }).await;
    operator.publish("t", "later").await.unwrap();
    assert_eq!(bodies(&seen.at_least(1).await), ["later"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_connection_gives_a_silent_member_time_to_show_that_it_lives() {
    let site = Site::new();
    let first = site.mq().await;
    first.declare("t", "g").await.unwrap();
    first.shutdown().await.unwrap();
    site.sql().execute("INSERT INTO members SELECT 1, min(id), 1, 0, 0 FROM groups", []).unwrap();

    let mq = site.mq().await;
    mq.publish("t", "x").await.unwrap();
    assert_eq!(site.number("SELECT count(*) FROM members"), 1);
    // Removing a group waits until its dead member is given up.
    mq.remove_group("t", "g").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broadcast_and_an_inbox_leave_nothing_behind() {
    let site = Site::new();
    let mq = site.mq().await;
    let _listener = listen(mq.broadcast("t")).await;
    let echo = async |request: anymq::Request<u8>| Ok(request.into_payload());
    let _server = mq.serve("c").on_invoke(echo).start().await.unwrap();
    assert_eq!(mq.remote("c").invoke::<u8>(7).await.unwrap(), 7);
    mq.shutdown().await.unwrap();
    for left in [
        "groups WHERE name IS NULL",
        "topics WHERE is_inbox",
        "members",
        "deliveries",
        "messages WHERE id NOT IN (SELECT message_id FROM history)",
    ] {
        assert_eq!(site.number(&format!("SELECT count(*) FROM {left}")), 0, "{left}");
    }
}
