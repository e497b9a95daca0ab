//! Work goes to whoever is free.

use std::future::pending;

use anymq::{Delivery, QueueMessage};
use tokio::time::sleep;

use super::{
    services::{Log, hang},
    support::*,
};
use crate::{kit::Kit, seen::Seen};

pub(super) async fn slow_jobs_spread_over_members_that_start_one_after_another(kit: Kit) {
    all_members_work(kit, unkeyed).await;
}

pub(super) async fn slow_jobs_of_one_partition_spread_too(kit: Kit) {
    all_members_work(kit, named).await;
}

async fn all_members_work(kit: Kit, message: fn(String) -> QueueMessage) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "g").await.unwrap();
    send(&mq, &topic, names(0..400).into_iter().map(message)).await;
    let finished_by = Seen::default();
    let mut members = Vec::new();
    for member in 0..4 {
        let note = finished_by.clone();
        let handler = move |_: Delivery| {
            let note = note.clone();
            async move {
                sleep(SECOND).await;
                note.push(member);
                Ok(())
            }
        };
        members.push(kit.mq().await.subscribe(&topic, "g").start(handler).await.unwrap());
    }
    let all_work_at_once = |finished: &[usize]| set(finished.iter().rev().take(6)).len() == 4;
    let finished = finished_by.until("all four members to work side by side", all_work_at_once).await;
    assert!(finished.len() < 200, "that took {} of the 400 jobs", finished.len());
}

pub(super) async fn a_job_whose_borrower_dies_is_not_lost(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let all_begun = Seen::default();
    let blocked = |member: &'static str| {
        let note = all_begun.clone();
        move |delivery: Delivery| {
            note.push((member, id(&delivery)));
            pending()
        }
    };
    let lender = mq.subscribe(&topic, "g").prefetch(3).drain_timeout(SECOND / 10).start(blocked("lender"));
    let lender = lender.await.unwrap();
    send(&mq, &topic, names(0..3).iter().map(named)).await;
    all_begun.at_least(1).await;
    let (doomed, tap) = kit.tapped().await;
    let _borrower =
        doomed.subscribe(&topic, "g").drain_timeout(SECOND / 10).start(blocked("borrower")).await.unwrap();
    let begun = all_begun
        .until("a job for the other member", |begun| begun.iter().any(|job| job.0 == "borrower"))
        .await;
    tap.crash();

    let (_heir, seen) = listen(kit.mq().await.subscribe(&topic, "g")).await;
    let borrowed = begun.into_iter().rfind(|job| job.0 == "borrower").unwrap().1;
    // If the broker has moved the lender's own job, that may return to the lender. Any other must reach the heir.
    if borrowed != "0" {
        all_of(&seen, &[borrowed]).await;
    }
    _ = lender.close().await;
    all_of(&seen, &names(0..3)).await;
}

pub(super) async fn a_call_never_waits_behind_a_busy_server_while_another_is_idle(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let log = Log::default();
    let mut servers = Vec::new();
    for _ in 0..2 {
        servers.push(log.serve(&kit.mq().await, &topic).concurrency(1).start().await.unwrap());
    }
    let endless = tokio::spawn(mq.remote(&topic).invoke::<()>(hang("busy")).timeout(HOUR).into_future());
    log.begun.at_least(1).await;
    for number in 0..10 {
        assert_eq!(mq.remote(&topic).invoke::<u32>(number).await.unwrap(), number);
    }
    assert_eq!(log.begun.now(), ["busy"]);
    endless.abort();
}
