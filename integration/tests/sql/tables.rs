//! Making the tables, and tables that are missing or newer.

use anymq::{Error, ErrorKind};
use anymq_integration::database::Sql;
use anymq_sql::{Dedup, Outbox, Store};
use anymq_testkit::eventually;
use futures::future::try_join_all;

use super::{dedup::note, support::*};

on_every_database!(
    missing_tables_are_named_with_the_mend_and_made_by_many_at_once,
    a_newer_format_is_refused_and_left_as_it_is,
    the_first_format_opens_whole,
);

const TABLES: [&str; 5] =
    ["anymq_outbox", "anymq_outbox_parked", "anymq_outbox_lease", "anymq_dedup", "anymq_format"];

async fn drop_tables<DB: Sql>(db: &Db<DB>) {
    for table in TABLES {
        db.run(&format!("DROP TABLE {table}")).await;
    }
}

/// What a publish, a relay, a status and a handler each end with. The handler's message must stay.
async fn refusals<DB: Sql>(db: &Db<DB>) -> Vec<Error> {
    let (mq, outbox, _reader) = in_memory().await;
    let subscription =
        mq.subscribe("t", "once").start(Dedup::new(db.pool.clone()).handler(note::<DB>)).await.unwrap();
    mq.publish("t", "1").await.unwrap();
    _ = subscription.closed().await;
    assert_eq!(mq.status("t", "once").await.unwrap().backlog(), 1);
    let published = outbox.publish(&mut db.begin().await, "t", "x").await;
    vec![
        published.unwrap_err(),
        outbox.relay(db.pool.clone()).start().await.unwrap_err(),
        db.store.status().await.unwrap_err(),
        mq.health().await.unwrap_err(),
    ]
}

async fn missing_tables_are_named_with_the_mend_and_made_by_many_at_once<DB: Sql>(db: &Db<DB>) {
    drop_tables(db).await;
    for refusal in refusals(db).await {
        assert!(
            refusal.message().contains("anymq_") && refusal.message().contains("anymq outbox init"),
            "{refusal}"
        );
    }
    try_join_all((0..4).map(|_| db.store.init())).await.unwrap();
    db.insert([("t", row("k", 1))]).await;
    db.run("DROP TABLE anymq_dedup").await;
    db.store.init().await.unwrap();
    assert_eq!(
        db.run("SELECT (SELECT count(*) FROM anymq_dedup), (SELECT count(*) FROM anymq_outbox)").await,
        [0, 1]
    );
}

async fn a_newer_format_is_refused_and_left_as_it_is<DB: Sql>(db: &Db<DB>) {
    let (_mq, outbox, reader) = in_memory().await;
    let running = db.relay(&outbox).await;
    db.run("UPDATE anymq_format SET version = 2").await;
    let is_newer = |error: &Error| {
        error.message().contains("format version 2") && error.message().contains("upgrade anymq")
    };
    for refusal in refusals(db).await {
        assert!(is_newer(&refusal), "{refusal}");
    }
    assert_eq!(db.store.init().await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(db.run("SELECT version, (SELECT count(*) FROM anymq_outbox) FROM anymq_format").await, [2, 0]);
    eventually("the running relay stops", || async { running.health().is_err_and(|error| is_newer(&error)) })
        .await;

    db.run("UPDATE anymq_format SET version = 1").await;
    db.insert([("t", row("k", "again"))]).await;
    reader.gets(["again"]).await;
}

/// The files in `version-1` never change. They hold the tables as that version made them, and a row of each kind.
async fn the_first_format_opens_whole<DB: Sql>(db: &Db<DB>) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sql/version-1");
    let read = |name: &str| std::fs::read_to_string(format!("{folder}/{name}.sql")).unwrap();
    let schema = read(db.url.split(':').next().unwrap());
    assert_eq!(schema, Store::schema(&db.url).unwrap(), "a change needs a new version and a migration");
    drop_tables(db).await;
    db.run(&schema).await;
    db.run(&read("rows")).await;

    let (mq, _, reader) = in_memory().await;
    let once = mq
        .subscribe("t", "once")
        .limit(3)
        .start(Dedup::new(db.pool.clone()).handler(note::<DB>))
        .await
        .unwrap();
    let _relay = db.relay(&Outbox::new(&mq)).await;
    db.settles_at(1, 2).await;
    db.store.discard_all().await.unwrap();
    let seen = reader.seen.at_least(3).await;
    assert_eq!((bodies(&seen), seen[0].message_id()), (vec!["1", "2", "3"], "uuid-1"));
    once.closed().await.unwrap();
    assert_eq!(db.effects().await, [2, 3]);
}
