//! The crash limit, with processes that die by losing their broker for good. The clock is paused.

use std::{future::pending, time::Duration};

use anymq::{Delivery, Mq, QueueMessage};
use anymq_core::TopicKind;
use tokio::time::{sleep, timeout};

use crate::{
    notes::Notes,
    scripted::{Scripted, outage},
};

const SECOND: Duration = Duration::from_secs(1);

/// Runs a member for a minute, or until `kills` says that a message has killed it. Says whether one has.
async fn crashes(broker: &Scripted, limit: u32, kills: fn(&[u8]) -> bool) -> bool {
    let backend = broker.another_process();
    let mq = backend.connect().await;
    let deaths = Notes::new();
    let note = deaths.clone();
    let handler = move |delivery: Delivery| {
        let (backend, deaths) = (backend.clone(), note.clone());
        async move {
            sleep(SECOND / 10).await;
            if kills(delivery.message().body()) {
                backend.on_publish(|batch| Some(batch.fail(&outage())));
                backend.cut_off_consumers(true);
                deaths.push(());
            }
            if deaths.now().is_empty() { Ok(()) } else { pending().await }
        }
    };
    let options = mq.subscribe("t", "g").concurrency(3).crash_limit(limit).drain_timeout(Duration::ZERO);
    let subscription = options.start(handler).await.unwrap();
    let has_died = timeout(60 * SECOND, deaths.at_least(1)).await.is_ok();
    _ = subscription.close().await;
    has_died
}

async fn backlog_of(payloads: &[&str]) -> (Scripted, Mq) {
    let broker = Scripted::default();
    let mq = broker.connect_directly().await;
    mq.declare("t", "g").await.unwrap();
    mq.publish_all("t", payloads.iter().copied()).await.into_result().unwrap();
    (broker, mq)
}

async fn crashes_until_it_ends(broker: &Scripted, limit: u32) -> u32 {
    let mut count = 0;
    while crashes(broker, limit, |body| body.starts_with(b"poison")).await {
        count += 1;
        assert!(count < 50, "the crash loop does not end");
    }
    count
}

async fn dead_letters(mq: &Mq) -> Vec<String> {
    let letters = mq.dead_letters("t", "g").list().await.unwrap();
    letters.iter().map(|letter| letter.decode_text().unwrap().into()).collect()
}

#[tokio::test(start_paused = true)]
async fn finding_the_poison_costs_at_most_two_crashes_beyond_the_limit() {
    for limit in [1, 2, 3, 7] {
        let (broker, mq) = backlog_of(&["a", "b", "poison", "c", "d", "e"]).await;
        let count = crashes_until_it_ends(&broker, limit).await;
        assert!((limit..=limit + 2).contains(&count), "{count} crashes under a limit of {limit}");
        assert_eq!(dead_letters(&mq).await, ["poison"]);
        assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn several_poisons_side_by_side_are_all_found() {
    let (broker, mq) = backlog_of(&["poison 1", "a", "poison 2", "poison 3", "b"]).await;
    crashes_until_it_ends(&broker, 3).await;
    assert_eq!(dead_letters(&mq).await, ["poison 1", "poison 2", "poison 3"]);
}

#[tokio::test(start_paused = true)]
async fn a_redriven_poison_starts_with_a_clean_record() {
    let (broker, mq) = backlog_of(&["poison"]).await;
    crashes_until_it_ends(&broker, 2).await;
    assert_eq!(mq.dead_letters("t", "g").redrive().await.unwrap(), 1);
    assert!(!crashes(&broker, 2, |_| false).await);
    assert_eq!((dead_letters(&mq).await, mq.status("t", "g").await.unwrap().backlog()), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn a_healthy_member_writes_nothing_between_its_start_and_its_stop() {
    let backend = Scripted::default();
    let records = Notes::new();
    let note = records.clone();
    backend.on_publish(move |batch| {
        if batch.topic().kind() == TopicKind::DeadLetters {
            note.push(batch.messages().len());
        }
        None
    });
    let mq = backend.connect().await;
    for _ in 0..2 {
        let subscription =
            mq.subscribe("t", "g").crash_limit(3).limit(1000).start(async |_| Ok(())).await.unwrap();
        mq.publish_all("t", vec![QueueMessage::text("x"); 1000]).await.into_result().unwrap();
        subscription.closed().await.unwrap();
    }
    assert_eq!(records.now(), [1; 4]);
}
