//! Schema version 1. `version-1.db` is its golden file, and never changes.
//!
//! In it the topic `orders` has the groups `billing`, which is ordered, and `email`. The messages `A1` to `A3` were published,
//! and `A4` with a delay that has passed since. `billing` has handled `A1`, and made a dead letter of `A2`.

use std::fs;

use anymq::Start;

use super::*;

fn golden_site() -> Site {
    let site = Site::new();
    fs::write(site.path(), include_bytes!("version-1.db")).unwrap();
    site
}

fn schema(site: &Site) -> Vec<String> {
    let db = site.sql();
    let mut query = db.prepare("SELECT sql FROM sqlite_schema WHERE sql NOTNULL ORDER BY name").unwrap();
    let statements = query.query_map([], |row| row.get::<_, String>(0)).unwrap().map(Result::unwrap);
    let without_comment = |line: &str| line.split("--").next().unwrap().trim().to_owned();
    statements.map(|statement| statement.lines().map(without_comment).collect()).collect()
}

#[tokio::test]
async fn the_schema_is_frozen() {
    let new = Site::new();
    new.mq().await.shutdown().await.unwrap();
    assert_eq!(schema(&new), schema(&golden_site()));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_golden_file_holds_is_frozen() {
    let site = golden_site();
    // The file's age must not end its retention.
    site.sql().execute("UPDATE history SET stored_at = unixepoch() * 1000", []).unwrap();
    let mq = site.mq().await;

    let letters = mq.dead_letters("orders", "billing").list().await.unwrap();
    assert_eq!(bodies(&letters), ["A2"]);
    let (_billing, seen) = listen(mq.subscribe("orders", "billing").ordered(true)).await;
    assert_eq!(bodies(&seen.at_least(2).await), ["A3", "A4"]);

    let (_email, seen) = listen(mq.subscribe("orders", "email").concurrency(1)).await;
    let seen = seen.at_least(4).await;
    assert_eq!(bodies(&seen), ["A3", "A1", "A2", "A4"], "A3 has a priority");
    let urgent = &seen[0];
    assert_eq!((urgent.message_id(), urgent.key(), urgent.tag()), ("id-3", Some("k"), Some("paid")));
    assert_eq!(urgent.headers().get("raw").unwrap().as_bytes(), [0xff, 0]);

    mq.declare("orders", "audit").start_at(Start::Earliest).await.unwrap();
    assert_eq!(mq.status("orders", "audit").await.unwrap().backlog(), 4);
}

/// Processes of two releases must agree on a key's slot.
#[tokio::test]
async fn the_slot_of_a_key_is_frozen() {
    let site = Site::new();
    site.mq().await.publish("t", QueueMessage::text("x").with_key("A1025")).await.unwrap();
    assert_eq!(site.number("SELECT slot FROM history"), 35);
}
