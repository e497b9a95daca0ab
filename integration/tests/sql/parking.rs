//! Rows that cannot be published.

use anymq::ErrorKind;
use anymq_integration::{
    database::Sql,
    program::{Reader, connect},
};
use anymq_sql::Outbox;
use anymq_testkit::eventually;
use metrics_exporter_prometheus::PrometheusBuilder;

use super::support::*;

on_every_database!(
    a_parked_row_holds_up_only_its_key_until_it_is_mended_or_dropped,
    each_kind_of_bad_row_is_parked_with_its_reason,
    thousands_of_held_rows_are_released_in_order,
    a_full_group_holds_up_no_other_topic,
    parked_rows_show_in_the_metrics,
);

const MISSPELLED: &str = r#"{"key":"a","paylod_text":"1"}"#;

async fn a_parked_row_holds_up_only_its_key_until_it_is_mended_or_dropped<DB: Sql>(db: &Db<DB>) {
    let (mq, outbox, reader) = in_memory().await;
    let other_topic = Reader::start(mq.subscribe("u", "g")).await;
    let too_urgent = r#"{"key":"a","priority":10}"#;
    db.insert(
        [&row("a", 0), MISSPELLED, &row("a", 2), too_urgent, &row("b", 0)].map(|message| ("t", message)),
    )
    .await;
    let first_relay = db.relay(&outbox).await;
    db.settles_at(1, 2).await;

    // The next relay learns of the held key from the table.
    first_relay.close().await.unwrap();
    db.insert([("t", row("a", 3)), ("t", row("b", 1)), ("u", row("a", "elsewhere"))]).await;
    let relay = db.relay(&outbox).await;
    db.settles_at(1, 3).await;
    other_topic.gets(["elsewhere"]).await;
    let seen = reader.seen.at_least(3).await;
    assert_eq!((first_arrivals(&seen, "a"), first_arrivals(&seen, "b")), (vec![0], vec![0, 1]));
    relay.health().unwrap();

    let parked = db.store.parked(0, 10).await.unwrap().remove(0);
    assert_eq!((&*parked.topic, &*parked.message), ("t", MISSPELLED));
    assert_eq!(db.store.retry(&[parked.id, parked.id + 1]).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(db.store.retry(&[parked.id]).await.unwrap(), 1);
    let is_parked_again = "SELECT count(*) FROM anymq_outbox_parked WHERE retry_at_ms > 0";
    eventually("it is parked again", || async { db.run(is_parked_again).await == [1] }).await;

    db.run(&format!("UPDATE anymq_outbox_parked SET message = '{}' WHERE id = {}", row("a", 1), parked.id))
        .await;
    assert_eq!(db.store.retry_all().await.unwrap(), 1);
    db.settles_at(1, 1).await;
    let next = db.store.parked(0, 10).await.unwrap().remove(0);
    assert!(next.error.contains("priority 10"), "{next:?}");
    assert_eq!(db.store.discard(&[next.id]).await.unwrap(), 1);
    db.settles_at(0, 0).await;
    db.insert([("t", row("a", 4))]).await;
    assert_eq!(first_arrivals(&reader.seen.at_least(7).await, "a"), [0, 1, 2, 3, 4]);
}

async fn each_kind_of_bad_row_is_parked_with_its_reason<DB: Sql>(db: &Db<DB>) {
    let (_mq, outbox, reader) = in_memory().await;
    let huge = row("huge", "x".repeat(900_001));
    let bad = [
        ("t", "", "JSON form"),
        ("t", "[1]", "a JSON object"),
        ("t", MISSPELLED, "unknown field `paylod_text`"),
        ("t", &huge, "over the limit"),
        ("t", r#"{"delay_ms":999999999999}"#, "72 hours"),
        ("no spaces", "{}", "no spaces"),
        ("", "{}", "topic"),
    ];
    db.insert(bad.map(|(topic, message, _)| (topic, message))).await;
    db.insert([("t", r#"{"payload_text":"keyless"}"#)]).await;
    let _relay = db.relay(&outbox).await;
    db.settles_at(bad.len() as u64, 0).await;
    reader.gets(["keyless"]).await;

    let first = db.store.parked(0, 3).await.unwrap();
    let rest = db.store.parked(first[2].id, 100).await.unwrap();
    for (parked, (_, message, reason)) in [first, rest].concat().iter().zip(bad) {
        assert!(parked.message == message && parked.error.contains(reason), "{reason}: {}", parked.error);
    }
    assert_eq!(db.store.discard_all().await.unwrap(), bad.len() as u64);
}

async fn thousands_of_held_rows_are_released_in_order<DB: Sql>(db: &Db<DB>) {
    let (_mq, outbox, reader) = in_memory().await;
    db.insert([("t", MISSPELLED)]).await;
    db.insert((0..2500).map(|number| ("t", row("a", number)))).await;
    let _relay = db.relay(&outbox).await;
    db.settles_at(1, 2500).await;
    db.store.discard_all().await.unwrap();
    for number in 2500..2520 {
        db.insert([("t", row("a", number))]).await;
    }
    let seen =
        reader.seen.until("all", |seen| seen.len() >= 2520 && first_arrivals(seen, "a").len() == 2520).await;
    assert_eq!(first_arrivals(&seen, "a"), Vec::from_iter(0..2520));
}

async fn a_full_group_holds_up_no_other_topic<DB: Sql>(db: &Db<DB>) {
    let mq =
        connect(&format!("{MEMORY}\n[timeouts]\npublish = '300ms'\n[backends.memory]\ncapacity = 2")).await;
    mq.declare("full", "g").ordered(true).await.unwrap();
    let other = Reader::start(mq.subscribe("t", "g")).await;
    db.insert((0..4).map(|number| ("full", row("k", number)))).await;
    let _relay = db.relay(&Outbox::new(&mq)).await;
    db.settles_at(1, 1).await;
    db.insert([("t", row("k", "passes"))]).await;
    other.gets(["passes"]).await;

    let reader = Reader::start(mq.subscribe("full", "g").ordered(true)).await;
    // It is due again by itself. This spares the test the wait.
    assert!(
        db.run("SELECT max(retry_at_ms) FROM anymq_outbox_parked").await[0]
            < anymq_core::now_ms() as i64 + 60_000
    );
    db.store.retry_all().await.unwrap();
    assert_eq!(first_arrivals(&reader.seen.at_least(4).await, "k"), [0, 1, 2, 3]);
}

async fn parked_rows_show_in_the_metrics<DB: Sql>(db: &Db<DB>) {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let shows = async |lines: &[&str]| {
        let has_all = |page: String| {
            lines.iter().all(|line| page.lines().any(|has| has == format!("anymq_outbox_{line}")))
        };
        eventually(&lines.join(", "), || async { has_all(recorder.handle().render()) }).await;
    };
    let (_mq, outbox, _reader) = in_memory().await;
    db.insert([MISSPELLED, &row("a", 1), &row("a", 2), &row("b", 0)].map(|message| ("t", message))).await;
    let _relays = [db.relay(&outbox).await, db.relay(&outbox).await];
    shows(&["parked 1", "held 2", "relayed_total 1", "leader 1", "oldest_seconds 0"]).await;
    db.store.discard_all().await.unwrap();
    shows(&["parked 0", "held 0", "relayed_total 3"]).await;
}
