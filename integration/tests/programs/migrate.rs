//! Moving a group between brokers. Each broker is the source once and the target once.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anymq::{Delivery, ErrorKind, HandlerError, Mq, QueueMessage, RetryPolicy, Subscription};
use anymq_integration::{Broker, sqlite_toml, unique};
use anymq_testkit::Seen;
use tokio::sync::oneshot;

use super::support::{connect, on_each_broker};

async fn source_and_target(source: Broker) -> (Mq, Mq, String) {
    let target = Broker::ALL.into_iter().cycle().skip_while(|&broker| broker != source).nth(1).unwrap();
    (connect(&source.toml()).await, connect(&target.toml()).await, unique("migrate"))
}

async fn publish(mq: &Mq, topic: &str, numbers: std::ops::Range<i32>) -> Vec<QueueMessage> {
    let message = |number: i32| {
        let message =
            QueueMessage::text(number.to_string()).with_key(format!("k{}", number % 7)).with_flag(number);
        message.with_tag("t").with_priority((number % 10) as u8).with_header("binary", vec![0xff, 0])
    };
    mq.publish_all(topic, numbers.map(message))
        .await
        .into_iter()
        .map(|receipt| receipt.unwrap().message().clone())
        .collect()
}

async fn consume(mq: &Mq, topic: &str, group: &str) -> (Subscription, Seen<QueueMessage>) {
    let seen = Seen::default();
    let note = seen.clone();
    let handler = move |delivery: Delivery| {
        note.push(delivery.into_message());
        std::future::ready(Ok(()))
    };
    (mq.subscribe(topic, group).ordered(true).start(handler).await.unwrap(), seen)
}

fn by_key(messages: &[QueueMessage]) -> BTreeMap<&str, Vec<&QueueMessage>> {
    messages.iter().fold(BTreeMap::new(), |mut keys, message| {
        keys.entry(message.key().unwrap()).or_insert_with(Vec::new).push(message);
        keys
    })
}

on_each_broker!(a_backlog_and_its_dead_letters_move_whole_to_one_group_even_when_interrupted);
async fn a_backlog_and_its_dead_letters_move_whole_to_one_group_even_when_interrupted(broker: Broker) {
    let (source, target, topic) = source_and_target(broker).await;
    assert_eq!(source.migrate(&topic, "g", &target).await.unwrap_err().kind(), ErrorKind::NotFound);
    let failing = source
        .subscribe(&topic, "g")
        .ordered(true)
        .limit(3)
        .start(async |_| Err(HandlerError::permanent("no")));
    let failing = failing.await.unwrap();
    publish(&source, &topic, 0..3).await;
    failing.closed().await.unwrap();
    let (letters, sent) =
        (source.dead_letters(&topic, "g").list().await.unwrap(), publish(&source, &topic, 3..1003).await);
    let (_bystander, bystander) = consume(&target, &topic, "other").await;

    let onto_itself = source.migrate(&topic, "g", &connect(&broker.toml()).await).await.unwrap_err();
    assert!(onto_itself.message().contains("the same broker"), "{onto_itself}");
    let (begun, stop) = oneshot::channel::<()>();
    let mut begun = Some(begun);
    let migration = source.migrate(&topic, "g", &target).until(async { _ = stop.await });
    let first =
        migration.on_progress(move |moved| drop(begun.take_if(|_| moved.messages() > 0))).await.unwrap();
    let second = source.migrate(&topic, "g", &target).await.unwrap();
    assert!(first.messages() > 0 && second.messages() > 0);
    assert_eq!(
        (first.messages() + second.messages(), first.dead_letters(), second.dead_letters()),
        (1000, 3, 0)
    );

    let (_subscription, seen) = consume(&target, &topic, "g").await;
    assert!(by_key(&seen.at_least(1000).await) == by_key(&sent));
    assert_eq!(target.dead_letters(&topic, "g").list().await.unwrap(), letters);
    let left = source.status(&topic, "g").await.unwrap();
    assert_eq!((left.backlog(), left.dead_letters()), (0, 0));
    let later = publish(&target, &topic, 0..7).await;
    assert!(by_key(&bystander.at_least(7).await) == by_key(&later));
    (source.shutdown().await.and(target.shutdown().await)).unwrap();
}

on_each_broker!(a_backlog_and_its_dead_letters_move_from_sqlite_and_back);
async fn a_backlog_and_its_dead_letters_move_from_sqlite_and_back(broker: Broker) {
    let folder = tempfile::tempdir().unwrap();
    let (file, broker) = (connect(&sqlite_toml(folder.path())).await, connect(&broker.toml()).await);
    let topic = unique("migrate");
    let failing = file.subscribe(&topic, "g").ordered(true).limit(3);
    let failing = failing.start(async |_| Err(HandlerError::permanent("no"))).await.unwrap();
    publish(&file, &topic, 0..3).await;
    failing.closed().await.unwrap();
    let letters = file.dead_letters(&topic, "g").list().await.unwrap();
    let sent = publish(&file, &topic, 3..103).await;

    for (source, target) in [(&file, &broker), (&broker, &file)] {
        let moved = source.migrate(&topic, "g", target).await.unwrap();
        assert_eq!((moved.messages(), moved.dead_letters()), (100, 3));
    }
    let (_subscription, seen) = consume(&file, &topic, "g").await;
    assert!(by_key(&seen.at_least(100).await) == by_key(&sent));
    assert_eq!(file.dead_letters(&topic, "g").list().await.unwrap(), letters);
    (file.shutdown().await.and(broker.shutdown().await)).unwrap();
}

on_each_broker!(nothing_moves_from_a_group_that_has_a_member);
async fn nothing_moves_from_a_group_that_has_a_member(broker: Broker) {
    let (source, target, topic) = source_and_target(broker).await;
    let failing = source.subscribe(&topic, "g").ordered(true).limit(1);
    let failing = failing.start(async |_| Err(HandlerError::permanent("no"))).await.unwrap();
    publish(&source, &topic, 0..1).await;
    failing.closed().await.unwrap();
    let _member = consume(&source, &topic, "g").await;

    let refused = source.migrate(&topic, "g", &target).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unavailable, "{refused}");
    assert_eq!(source.dead_letters(&topic, "g").list().await.unwrap().len(), 1);
    (source.shutdown().await.and(target.shutdown().await)).unwrap();
}

on_each_broker!(a_cut_over_and_the_way_back_lose_nothing_under_live_traffic);
async fn a_cut_over_and_the_way_back_lose_nothing_under_live_traffic(broker: Broker) {
    let (old, new, topic) = source_and_target(broker).await;
    let consumer = consume(&old, &topic, "g").await;
    let consumer = cut_over(&old, &new, &topic, consumer, 0).await;
    let _consumer = cut_over(&new, &old, &topic, consumer, 10_000).await;
    (old.shutdown().await.and(new.shutdown().await)).unwrap();
}

type Consumer = (Subscription, Seen<QueueMessage>);

/// The guide's steps, while 2,001 messages numbered from `first` are published. Gives the consumer on the target.
async fn cut_over(source: &Mq, target: &Mq, topic: &str, consumer: Consumer, first: i32) -> Consumer {
    let (old_consumer, at_source) = consumer;
    target.health().await.unwrap();
    target.declare(topic, "g").ordered(true).await.unwrap();
    let ((done, stop), moved_on) = (oneshot::channel::<()>(), Seen::default());
    let traffic = async {
        for start in (first..first + 1000).step_by(20) {
            publish(source, topic, start..start + 20).await;
        }
        let late = QueueMessage::text("late").with_flag(first + 2000).with_delay(Duration::from_secs(2));
        source.publish(topic, late).await.unwrap();
        publish(target, topic, first + 1000..first + 2000).await;
        let (new_consumer, at_target) = consume(target, topic, "g").await;
        moved_on.at_least(1).await;
        let all_there = |seen: &[QueueMessage]| {
            let earlier = at_source.now();
            let flags = seen.iter().chain(&earlier).map(QueueMessage::flag).filter(|&flag| flag >= first);
            flags.collect::<BTreeSet<_>>().len() == 2001
        };
        at_target.until("every message on one side or the other", all_there).await;
        drop(done);
        (new_consumer, at_target)
    };
    let operator = async {
        at_source.until("some traffic", |seen| seen.iter().any(|message| message.flag() > first + 100)).await;
        old_consumer.close().await.unwrap();
        moved_on.push(());
        source.migrate(topic, "g", target).await.unwrap();
        source.migrate(topic, "g", target).follow(true).until(async { _ = stop.await }).await.unwrap()
    };
    tokio::join!(traffic, operator).0
}

on_each_broker!(a_scheduled_retry_moves_when_it_is_due_and_keeps_its_count);
async fn a_scheduled_retry_moves_when_it_is_due_and_keeps_its_count(broker: Broker) {
    let (source, target, topic) = source_and_target(broker).await;
    let wait = Duration::from_secs(5);
    let attempts = Seen::default();
    let fail_on = async |mq: &Mq| {
        let note = attempts.clone();
        let handler = move |delivery: Delivery| {
            note.push((delivery.attempt(), Instant::now()));
            std::future::ready(Err(HandlerError::new("no")))
        };
        mq.subscribe(&topic, "g").retry(RetryPolicy::schedule([wait])).limit(1).start(handler).await.unwrap()
    };
    let (old, new) = (fail_on(&source).await, fail_on(&target).await);
    publish(&source, &topic, 0..1).await;
    old.closed().await.unwrap();

    let seen = attempts.clone();
    let moved =
        source.migrate(&topic, "g", &target).follow(true).until(async move { _ = seen.at_least(2).await });
    assert_eq!(moved.await.unwrap().messages(), 1);
    new.closed().await.unwrap();
    let [(1, failed_at), (2, retried_at)] = attempts.now()[..] else { panic!("{:?}", attempts.now()) };
    assert!(retried_at - failed_at >= wait);
    assert_eq!(target.dead_letters(&topic, "g").list().await.unwrap()[0].origin().unwrap().attempts(), 2);
    (source.shutdown().await.and(target.shutdown().await)).unwrap();
}
