//! The ways in which a round breaks things.

use std::{path::Path, time::Duration};

use anymq::{Delivery, Mq, Subscription};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    client::{CALLS, DEADLINE},
    member_faults::{churn, crash_loop, kill_a_member},
    wait::{PATIENCE, until},
    workload::Workload,
};
use crate::{Broker, private::PrivateBroker, unique};

/// Longer than any client's own retry budget, the longest of which is the 30 s for which RocketMQ's shuns an address.
const OUTAGE: Duration = Duration::from_secs(31);

/// Longer than it takes any backend to give up a silent connection of a group's member.
pub(super) const SILENCE: Duration = Duration::from_secs(21);

/// One is due while the broker is down in an outage, and one after it is back.
pub(super) const DELAYS: [Duration; 2] = [Duration::from_secs(9), Duration::from_secs(42)];

/// Something that goes wrong for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    /// The broker gets `kill -9` while delayed messages wait, a member shuts down, and 31 s later the broker starts
    Outage,
    /// The broker gets `kill -9` while delayed messages wait, and starts again at once
    Crash,
    /// All connections are closed, and new ones too for up to 2 s
    Cut,
    /// All connections go silent for 21 s without closing
    Silence,
    /// The broker's processes are stopped for 21 s
    Freeze,
    /// A member in another process gets `kill -9` during a retry
    KilledMember,
    /// A message aborts one member's process after another, until it is a dead letter
    CrashLoop,
    /// Members join and leave during retries
    Churn,
    /// RabbitMQ only: the server's queue is deleted
    DeletedQueue,
    /// RabbitMQ only: a memory alarm blocks publishers
    MemoryAlarm,
}

impl Fault {
    /// Whether this broker can have it.
    pub fn applies_to(self, broker: Broker) -> bool {
        broker == Broker::Amqp || !matches!(self, Self::DeletedQueue | Self::MemoryAlarm)
    }

    /// Returns once the cause is gone. `program` is the `faults` binary.
    pub(super) async fn inflict(
        self,
        broker: &PrivateBroker,
        mut workload: Workload,
        program: &Path,
        random: &mut fastrand::Rng,
    ) -> Workload {
        match self {
            Self::Outage => outage(broker, &workload).await,
            Self::Crash => {
                kill_with_delays_pending(broker, &workload).await;
                broker.restart().await;
            }
            Self::Cut => {
                broker.proxy().cut();
                sleep(Duration::from_millis(random.u64(..2000))).await;
                broker.proxy().resume();
            }
            Self::Silence => {
                let (_holder, mut has_lost) = hold_a_message(workload.mq()).await;
                broker.proxy().stall();
                let began = Instant::now();
                let noticed = timeout(PATIENCE, has_lost.wait_for(|&has_lost| has_lost)).await.is_ok();
                assert!(noticed, "a handler did not learn that it had lost its message");
                tracing::debug!(after = ?began.elapsed(), "a handler has learned that it lost its message");
                stay_away(&workload, began + SILENCE).await;
                broker.proxy().resume();
            }
            Self::Freeze => {
                broker.freeze().await;
                stay_away(&workload, Instant::now() + SILENCE).await;
                broker.thaw().await;
            }
            Self::KilledMember => workload = kill_a_member(workload, program).await,
            Self::CrashLoop => crash_loop(&mut workload, program).await,
            Self::Churn => workload = churn(workload).await,
            Self::DeletedQueue => {
                broker.rabbitmqctl(&["delete_queue", &format!("{CALLS}..default")]).await;
            }
            Self::MemoryAlarm => {
                broker.rabbitmqctl(&["set_vm_memory_high_watermark", "absolute", "1MB"]).await;
                until("the alarm to stop publishers", async || {
                    let before = workload.history().confirmed();
                    sleep(DEADLINE).await;
                    workload.history().confirmed() == before
                })
                .await;
                broker.rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"]).await;
            }
        }
        workload
    }
}

async fn kill_with_delays_pending(broker: &PrivateBroker, workload: &Workload) {
    for delay in DELAYS {
        workload.publish_delayed(delay).await;
    }
    broker.kill().await;
}

/// Waits for `end`, and sees that the `Mq` owns up to the fault.
async fn stay_away(workload: &Workload, end: Instant) {
    until("bad health", async || !workload.is_healthy().await).await;
    sleep_until(end).await;
}

async fn outage(broker: &PrivateBroker, workload: &Workload) {
    let (leaver, _subscriptions) = workload.admit(&workload.visitor()).await;
    kill_with_delays_pending(broker, workload).await;
    let end = Instant::now() + OUTAGE;
    // It may report unconfirmed acks, but it must end.
    workload.history().timed("shutdown", DEADLINE, leaver.shutdown().timeout(DEADLINE)).await;
    stay_away(workload, end).await;
    broker.restart().await;
}

/// Starts a handler that runs until it has lost its message, and says when it has.
async fn hold_a_message(mq: &Mq) -> (Subscription, watch::Receiver<bool>) {
    let has_lost = watch::Sender::new(false);
    let mut has_begun = has_lost.subscribe();
    let handler = move |delivery: Delivery| {
        let has_lost = has_lost.clone();
        async move {
            if !*has_lost.borrow() {
                has_lost.send_replace(false);
                delivery.lost().await;
                has_lost.send_replace(true);
            }
            Ok(())
        }
    };
    let topic = unique("held");
    let holder = mq.subscribe(&topic, "holder").start(handler).await.expect("a member can join");
    mq.publish(&topic, "x").await.expect("the broker is up");
    assert!(timeout(PATIENCE, has_begun.changed()).await.is_ok(), "the message to hold did not come");
    (holder, has_begun)
}
