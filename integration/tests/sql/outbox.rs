//! Writing and relaying.

use std::time::Duration;

use anymq::{ErrorKind, HandlerResult, MessageQueueFactory, Middleware, QueueMessage, Route};
use anymq_integration::{
    database::Sql,
    program::{Reader, connect},
};
use anymq_sql::Outbox;
use anymq_testkit::eventually;
use futures::future::join_all;
use sqlx::pool::PoolOptions;

use super::support::*;

on_every_database!(
    a_message_is_published_whole_if_and_only_if_its_transaction_commits,
    a_bad_message_is_refused_and_its_transaction_goes_on,
    middleware_runs_once_where_the_message_is_written,
    a_plain_insert_gets_a_lasting_id_and_its_times_count_from_the_insert,
    keys_keep_their_order_while_relays_come_and_go,
    a_backlog_of_small_and_huge_rows_drains_in_order_on_one_connection,
    a_relay_hands_over_when_it_closes_and_ends_with_its_mq,
);

on_every_server!(
    a_row_that_commits_late_is_not_missed_and_delays_no_other,
    a_row_that_commits_during_a_backlog_is_not_passed_by_its_key,
);

async fn a_message_is_published_whole_if_and_only_if_its_transaction_commits<DB: Sql>(db: &Db<DB>) {
    let (_mq, outbox, reader) = in_memory().await;
    let _relay = db.relay(&outbox).await;
    let mut rolled_back = db.begin().await;
    outbox.publish(&mut rolled_back, "t", "rolled back").await.unwrap();
    rolled_back.rollback().await.unwrap();
    let mut dropped = db.begin().await;
    outbox.publish(&mut dropped, "t", "dropped").await.unwrap();
    drop(dropped);

    let awkward = "'); DROP TABLE effects; -- ? $1 \\ \0 上海 😀";
    let messages = [
        QueueMessage::new(vec![0, 0xff, 0xfe])
            .with_header(awkward, vec![0xff])
            .with_priority(3)
            .with_tag("tag"),
        QueueMessage::text(awkward).with_message_id(awkward),
        QueueMessage::text(r#"{"b": 1.50,  "a":"\u0000"}"#).with_content_type("application/json"),
        QueueMessage::default(),
    ];
    let mut tx = db.begin().await;
    let mut written = Vec::new();
    for message in messages {
        written.push(outbox.publish(&mut tx, "t", message.with_key(awkward)).await.unwrap());
    }
    tx.commit().await.unwrap();

    assert_eq!(reader.seen.at_least(4).await, written);
    db.settles_at(0, 0).await;
    assert_eq!(reader.seen.now().len(), 4);
}

async fn a_bad_message_is_refused_and_its_transaction_goes_on<DB: Sql>(db: &Db<DB>) {
    let (_mq, outbox, _reader) = in_memory().await;
    let mut tx = db.begin().await;
    for (topic, message, kind) in [
        ("no spaces", QueueMessage::default(), ErrorKind::InvalidName),
        ("t", QueueMessage::new(vec![0; 900_001]), ErrorKind::TooLarge),
        ("t", QueueMessage::default().with_header("h", "x".repeat(100_000)), ErrorKind::TooLarge),
        ("t", QueueMessage::default().with_delay(Duration::MAX), ErrorKind::InvalidMessage),
    ] {
        assert_eq!(outbox.publish(&mut tx, topic, message).await.unwrap_err().kind(), kind);
    }
    outbox.publish(&mut tx, "t", "good").await.unwrap();
    tx.commit().await.unwrap();
    let status = db.store.status().await.unwrap();
    assert_eq!((status.waiting, status.oldest.is_some(), status.relay), (1, true, None));
}

struct Shout;

#[anymq::async_trait]
impl Middleware for Shout {
    async fn outgoing(&self, route: Route<'_>, message: QueueMessage) -> HandlerResult<QueueMessage> {
        let body = format!("{} to {}!", message.decode_text()?, route.topic());
        Ok(message.with_payload(body))
    }
}

async fn middleware_runs_once_where_the_message_is_written<DB: Sql>(db: &Db<DB>) {
    let config = format!("prefix = 'test'\n{MEMORY}").parse().unwrap();
    let mq = MessageQueueFactory::new().middleware(Shout).create(&config).await.unwrap();
    let (outbox, reader) = (Outbox::new(&mq), Reader::start(mq.subscribe("t", "g").ordered(true)).await);
    db.commit(&outbox, "t", [keyed("k", "ours")]).await;
    let for_diesel = outbox.row("t", keyed("k", "theirs")).await.unwrap();
    db.insert([(for_diesel.topic(), for_diesel.json()), ("t", &row("k", "plain"))]).await;

    let _relay = db.relay(&outbox).await;
    let seen = reader.seen.at_least(3).await;
    assert_eq!(bodies(&seen), ["ours to t!", "theirs to t!", "plain"]);
    assert_eq!(seen[1], *for_diesel.message());
}

async fn a_plain_insert_gets_a_lasting_id_and_its_times_count_from_the_insert<DB: Sql>(db: &Db<DB>) {
    let (_mq, outbox, reader) = in_memory().await;
    let timed = r#"{"key":"k","payload_text":"timed","delay_ms":1,"ttl_ms":3600000}"#;
    let expired = r#"{"key":"k","payload_text":"expired","ttl_ms":1000}"#;
    db.insert([("t", r#"{"key":"k","payload":{"cents":1999}}"#), ("t", expired), ("t", timed)]).await;
    let inserted_at = db.run("SELECT created_at_ms FROM anymq_outbox").await[0] as u64;
    assert!(inserted_at.abs_diff(anymq_core::now_ms()) < 60_000);
    // The rows are a minute old, and a relay has died after publishing them and before deleting them.
    db.run("UPDATE anymq_outbox SET created_at_ms = created_at_ms - 60000").await;
    let columns = "topic, message, uuid, created_at_ms";
    db.run(&format!("INSERT INTO anymq_outbox ({columns}) SELECT {columns} FROM anymq_outbox ORDER BY id"))
        .await;

    let _relay = db.relay(&outbox).await;
    let seen = reader.seen.at_least(4).await;
    assert_eq!(bodies(&seen), [r#"{"cents":1999}"#, "timed"].repeat(2));
    assert_eq!(seen[..2], seen[2..]);
    assert!(seen[0].message_id().len() >= 32 && seen[0].message_id() != seen[1].message_id());
    assert_eq!(seen[0].content_type(), Some("application/json"));
    assert_eq!(seen[1].expires_at_ms(), Some(inserted_at - 60_000 + 3_600_000));
}

async fn keys_keep_their_order_while_relays_come_and_go<DB: Sql>(db: &Db<DB>) {
    const KEYS: [&str; 3] = ["a", "b", "c"];
    let (_mq, outbox, reader) = in_memory().await;
    let write = async |key| {
        for number in 0..40 {
            db.commit(&outbox, "t", [keyed(key, 2 * number), keyed(key, 2 * number + 1)]).await;
        }
    };
    let relay_in_turns = async {
        let mut leader = db.relay(&outbox).await;
        for count in [20, 60, 100, 140] {
            let next = outbox.relay(db.pool.clone()).start().await.unwrap();
            reader.seen.at_least(count).await;
            std::mem::replace(&mut leader, next).close().await.unwrap();
        }
        leader
    };
    let (_, _relay) = tokio::join!(join_all(KEYS.map(write)), relay_in_turns);
    for key in KEYS {
        let seen = reader.seen.until(key, |seen| first_arrivals(seen, key).len() == 80).await;
        assert_eq!(first_arrivals(&seen, key), Vec::from_iter(0..80));
    }
}

async fn a_backlog_of_small_and_huge_rows_drains_in_order_on_one_connection<DB: Sql>(db: &Db<DB>) {
    let (_mq, outbox, reader) = in_memory().await;
    db.insert((0..2500).map(|number| ("t", row("k", number)))).await;
    for number in 2500..2510 {
        db.insert([("t", row("k", format!("{}{number}", "0".repeat(800_000))))]).await;
    }
    let pool = PoolOptions::<DB>::new().max_connections(1).connect(&db.url).await.unwrap();
    let _relay = outbox.relay(pool).lease(Duration::from_secs(60)).start().await.unwrap();
    db.settles_at(0, 0).await;
    let seen = reader.seen.at_least(2510).await;
    assert_eq!((first_arrivals(&seen, "k"), seen.len()), (Vec::from_iter(0..2510), 2510));
}

async fn a_relay_hands_over_when_it_closes_and_ends_with_its_mq<DB: Sql>(db: &Db<DB>) {
    let (mq, outbox, _reader) = in_memory().await;
    let start = || outbox.relay(db.pool.clone()).lease(Duration::from_secs(3600)).start();
    let first = start().await.unwrap();
    eventually("the first leads", || async { first.is_leader() }).await;
    let second = start().await.unwrap();
    assert!(db.store.status().await.unwrap().relay.unwrap().starts_with(mq.instance()));
    assert!(!second.is_leader());
    first.close().await.unwrap();
    eventually("the second leads", || async { second.is_leader() }).await;

    mq.shutdown().await.unwrap();
    db.insert([("t", row("k", "kept"))]).await;
    assert_eq!(second.closed().await.unwrap_err().kind(), ErrorKind::Closed);
    let status = db.store.status().await.unwrap();
    assert_eq!((status.waiting, status.relay, second.health().is_err()), (1, None, true));
}

async fn a_row_that_commits_late_is_not_missed_and_delays_no_other<DB: Sql>(db: &Db<DB>) {
    let (_mq, outbox, reader) = in_memory().await;
    db.insert([("t", row("early", "first"))]).await;
    let mut slow = db.begin().await;
    outbox.publish(&mut slow, "t", keyed("slow", "late")).await.unwrap();
    db.insert([("t", row("k", "second")), ("t", "not JSON".into())]).await;
    let _relay = db.relay(&outbox).await;

    // Deleting and parking must not wait for the open transaction either.
    db.settles_at(1, 0).await;
    db.commit(&outbox, "t", [keyed("k", "third")]).await;
    assert_eq!(bodies(&reader.seen.at_least(3).await), ["first", "second", "third"]);
    slow.commit().await.unwrap();
    reader.gets(["late"]).await;
}

/// The relay reads ahead while the broker has a page. Here that page waits for room, with the late row before it.
async fn a_row_that_commits_during_a_backlog_is_not_passed_by_its_key<DB: Sql>(db: &Db<DB>) {
    let mq = connect(&format!("{MEMORY}\n[backends.memory]\ncapacity = 10")).await;
    let outbox = Outbox::new(&mq);
    mq.declare("t", "g").ordered(true).await.unwrap();
    let mut slow = db.begin().await;
    outbox.publish(&mut slow, "t", keyed("k", 0)).await.unwrap();
    db.insert((0..300).map(|number| ("t", row("filler", number)))).await;
    let _relay = db.relay(&outbox).await;
    eventually("the group is full", || async { mq.status("t", "g").await.unwrap().backlog() >= 10 }).await;

    slow.commit().await.unwrap();
    db.commit(&outbox, "t", [keyed("k", 1)]).await;
    let reader = Reader::start(mq.subscribe("t", "g").ordered(true)).await;
    assert_eq!(first_arrivals(&reader.seen.at_least(302).await, "k"), [0, 1]);
}
