//! Taking effect once.

use std::{
    future::pending,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anymq::{Delivery, HandlerError, HandlerResult, Mq, QueueMessage, RetryPolicy, Subscription};
use anymq_integration::{
    database::Sql,
    program::{Reader, connect},
};
use anymq_sql::{Dedup, Outbox};
use anymq_testkit::{Seen, eventually};
use sqlx::{Postgres, Transaction};

use super::support::*;

on_every_database!(
    copies_take_effect_once_for_each_group,
    only_ids_that_are_the_same_count_as_copies,
    a_failure_rolls_back_so_that_a_retry_or_a_redrive_runs,
    a_handler_publishes_once_through_the_outbox,
    a_key_function_takes_the_place_of_the_id,
    old_ids_are_removed,
    a_transaction_that_has_ended_under_the_handler_is_not_acked,
);

on_every_server!(copies_that_run_at_once_wait_for_the_first);

pub(super) async fn note<DB: Sql>(tx: &mut Transaction<'_, DB>, delivery: Delivery) -> HandlerResult {
    let number: i64 = delivery.message().decode_json()?;
    DB::run(tx, format!("INSERT INTO effects VALUES ({number})")).await?;
    Ok(())
}

fn numbered(id: &str, number: usize) -> QueueMessage {
    QueueMessage::text(number.to_string()).with_message_id(id)
}

fn attempts(count: u32) -> RetryPolicy {
    RetryPolicy::attempts(count).backoff(Duration::ZERO)
}

/// Publishes to `t`, and waits until a subscription with as high a limit has ended.
async fn feed(mq: &Mq, subscription: Subscription, messages: impl IntoIterator<Item = QueueMessage>) {
    mq.publish_all("t", messages).await.into_result().unwrap();
    subscription.closed().await.unwrap();
}

async fn copies_take_effect_once_for_each_group<DB: Sql>(db: &Db<DB>) {
    let (mq, dedup) = (connect(MEMORY).await, Dedup::new(db.pool.clone()));
    let start = |group| mq.subscribe("t", group).limit(30).concurrency(4).start(dedup.handler(note::<DB>));
    let (billing, email) = (start("billing").await.unwrap(), start("email").await.unwrap());
    feed(&mq, billing, (0..30).map(|count| numbered(&format!("m{}", count / 3), count / 3))).await;
    email.closed().await.unwrap();
    assert_eq!(db.effects().await, Vec::from_iter((0..20).map(|count| count / 2)));
    assert_eq!(mq.status("t", "billing").await.unwrap().dead_letters(), 0);
}

async fn only_ids_that_are_the_same_count_as_copies<DB: Sql>(db: &Db<DB>) {
    let (mq, dedup) = (connect(MEMORY).await, Dedup::new(db.pool.clone()));
    let long = "x".repeat(3000);
    let ids =
        ["id", "ID", "id ", "íd", "id\0", "😀", "😁", "'; --", &format!("{long}a"), &format!("{long}b")];
    let subscription = mq.subscribe("t", "g").limit(20).start(dedup.handler(note::<DB>)).await.unwrap();
    feed(&mq, subscription, (0..20).map(|count| numbered(ids[count % 10], count))).await;
    assert_eq!(db.effects().await, Vec::from_iter(0..10));
}

async fn a_failure_rolls_back_so_that_a_retry_or_a_redrive_runs<DB: Sql>(db: &Db<DB>) {
    let (mq, dedup) = (connect(MEMORY).await, Dedup::new(db.pool.clone()));
    let failing = dedup.handler(async |tx: &mut Transaction<'_, DB>, delivery: Delivery| {
        let attempt = delivery.attempt();
        note(tx, delivery).await?;
        match attempt {
            1 => panic!("a planned panic"),
            2 => pending().await,
            _ => Err(HandlerError::new("a planned failure")),
        }
    });
    let subscribe =
        mq.subscribe("t", "g").limit(1).retry(attempts(3)).handler_timeout(Duration::from_secs(2));
    feed(&mq, subscribe.start(failing).await.unwrap(), [numbered("m", 7)]).await;
    assert_eq!(db.effects().await, [0; 0]);

    assert_eq!(mq.dead_letters("t", "g").redrive().await.unwrap(), 1);
    feed(&mq, mq.subscribe("t", "g").limit(1).start(dedup.handler(note::<DB>)).await.unwrap(), []).await;
    assert_eq!(db.effects().await, [7]);
}

async fn a_handler_publishes_once_through_the_outbox<DB: Sql>(db: &Db<DB>) {
    let mq = connect(MEMORY).await;
    let (outbox, reader) = (Outbox::new(&mq), Reader::start(mq.subscribe("billed", "g")).await);
    let _relay = db.relay(&outbox).await;
    let bill = Dedup::new(db.pool.clone()).handler(async move |tx, delivery| {
        outbox.publish(tx, "billed", format!("attempt {}", delivery.attempt())).await?;
        if delivery.attempt() == 1 { Err("not yet".into()) } else { Ok(()) }
    });
    let subscription = mq.subscribe("t", "g").limit(2).retry(attempts(2)).start(bill).await.unwrap();
    feed(&mq, subscription, [numbered("m", 1), numbered("m", 1)]).await;
    db.settles_at(0, 0).await;
    eventually("all is read", || async { mq.status("billed", "g").await.unwrap().backlog() == 0 }).await;
    assert_eq!(bodies(&reader.seen.at_least(1).await), ["attempt 2"]);
}

async fn a_key_function_takes_the_place_of_the_id<DB: Sql>(db: &Db<DB>) {
    let mq = connect(MEMORY).await;
    let dedup =
        Dedup::new(db.pool.clone()).key(|delivery| Ok(delivery.message().key().unwrap_or_default().into()));
    let subscription = mq.subscribe("t", "g").limit(4).start(dedup.handler(note::<DB>)).await.unwrap();
    feed(&mq, subscription, [keyed("a", 1), keyed("a", 2), keyed("b", 3), numbered("keyless", 4)]).await;
    assert_eq!(db.effects().await, [1, 3]);
    assert_eq!(bodies(&mq.dead_letters("t", "g").list().await.unwrap()), ["4"]);
}

async fn old_ids_are_removed<DB: Sql>(db: &Db<DB>) {
    let mq = connect(MEMORY).await;
    let old = Vec::from_iter((0..2500).map(|number| format!("('t', 'gone', '{number}', 1)")));
    db.run(&format!("INSERT INTO anymq_dedup VALUES {}", old.join(","))).await;
    let lasting = Dedup::new(db.pool.clone());
    let brief = Dedup::new(db.pool.clone()).retention(Duration::from_millis(100));
    let _lasting = mq.subscribe("t", "lasting").start(lasting.handler(note::<DB>)).await.unwrap();
    let _brief = mq.subscribe("t", "brief").start(brief.handler(note::<DB>)).await.unwrap();
    mq.publish("t", numbered("m", 1)).await.unwrap();
    eventually("both have handled it", || async { db.effects().await.len() == 2 }).await;
    eventually("one id is left", || async { db.run("SELECT count(*) FROM anymq_dedup").await == [1] }).await;
    assert_eq!(db.run("SELECT count(*) FROM anymq_dedup WHERE group_name = 'lasting'").await, [1]);
}

/// MySQL ends a transaction so at a deadlock.
async fn a_transaction_that_has_ended_under_the_handler_is_not_acked<DB: Sql>(db: &Db<DB>) {
    let mq = connect(MEMORY).await;
    let handler = Dedup::new(db.pool.clone()).handler(async |tx: &mut Transaction<'_, DB>, delivery| {
        note(tx, delivery).await?;
        DB::run(tx, "ROLLBACK; BEGIN".into()).await?;
        Ok(())
    });
    feed(
        &mq,
        mq.subscribe("t", "g").limit(1).retry(attempts(1)).start(handler).await.unwrap(),
        [numbered("m", 1)],
    )
    .await;
    let letters = mq.dead_letters("t", "g").list().await.unwrap();
    assert!(letters[0].error_msg().contains("was rolled back"), "{letters:?}");
}

#[tokio::test]
async fn a_broadcast_is_refused() {
    let (db, mq) = (Db::sqlite().await, connect(MEMORY).await);
    let subscription =
        mq.broadcast("t").start(Dedup::new(db.pool.clone()).handler(note::<sqlx::Sqlite>)).await.unwrap();
    mq.publish("t", "1").await.unwrap();
    _ = subscription.closed().await;
    assert!(mq.health().await.unwrap_err().message().contains("needs a group"));
}

#[tokio::test]
async fn on_postgres_a_swallowed_error_is_no_success() {
    let (db, mq) = (Db::postgres().await, connect(MEMORY).await);
    async fn swallow(tx: &mut Transaction<'_, Postgres>, delivery: Delivery) -> HandlerResult {
        if delivery.attempt() == 1 {
            sqlx::query("INSERT INTO effects VALUES (100)").execute(&mut **tx).await?;
            _ = sqlx::query("SELECT 1 / 0").execute(&mut **tx).await;
            return Ok(());
        }
        note(tx, delivery).await
    }
    let handler = Dedup::new(db.pool.clone()).handler(swallow);
    feed(
        &mq,
        mq.subscribe("t", "g").limit(1).retry(attempts(2)).start(handler).await.unwrap(),
        [numbered("m", 1)],
    )
    .await;
    assert_eq!(db.effects().await, [1]);
    db.remove().await;
}

/// The first fails while three copies wait for it. Exactly one of those then runs, and none spends an attempt.
async fn copies_that_run_at_once_wait_for_the_first<DB: Sql>(db: &Db<DB>) {
    let mq = connect(MEMORY).await;
    let (arrived, is_first) = (Seen::default(), AtomicBool::new(true));
    let others = arrived.clone();
    let once = Dedup::new(db.pool.clone()).handler(async move |tx: &mut Transaction<'_, DB>, delivery| {
        note(tx, delivery).await?;
        if is_first.swap(false, Ordering::Relaxed) {
            others.at_least(4).await;
            // Long enough for the others to reach the lock. The test holds without that too.
            tokio::time::sleep(Duration::from_millis(300)).await;
            return Err("a planned failure".into());
        }
        Ok(())
    });
    let handler = move |delivery| {
        arrived.push(());
        once(delivery)
    };
    let subscription =
        mq.subscribe("t", "g").limit(4).concurrency(4).retry(attempts(1)).start(handler).await.unwrap();
    feed(&mq, subscription, vec![numbered("m", 1); 4]).await;
    assert_eq!(db.effects().await, [1]);
    assert_eq!(mq.status("t", "g").await.unwrap().dead_letters(), 1);
}
