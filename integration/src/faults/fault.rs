//! The ways in which a round breaks things.

use std::{path::Path, process::Stdio, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    wait::{PATIENCE, until},
    workload::{CALLS, DEADLINE, Workload},
};
use crate::{Broker, private::PrivateBroker};

/// Longer than any client's own retry budget, the longest of which is the 30 s for which RocketMQ's shuns an address.
const OUTAGE: Duration = Duration::from_secs(31);

/// Longer than it takes any backend to give up a silent connection of a group's member.
const SILENCE: Duration = Duration::from_secs(21);

/// One is due while the broker is down in an outage, and one after it is back.
const DELAYS: [Duration; 2] = [Duration::from_secs(9), Duration::from_secs(42)];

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
                broker.proxy().stall();
                stay_away(&workload, Instant::now() + SILENCE).await;
                broker.proxy().resume();
            }
            Self::Freeze => {
                broker.freeze().await;
                stay_away(&workload, Instant::now() + SILENCE).await;
                broker.thaw().await;
            }
            Self::KilledMember => workload = kill_a_member(workload, program).await,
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

async fn kill_a_member(workload: Workload, program: &Path) -> Workload {
    let visitor = workload.visitor();
    let mut command = Command::new(program);
    command.arg("--member").arg(serde_json::to_string(&visitor).expect("its path is text"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().expect("the member's process starts");
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    let joined = timeout(PATIENCE, lines.next_line()).await;
    assert!(matches!(joined, Ok(Ok(Some(_)))), "the member's process did not join");
    let workload = workload.rejoin().await;
    workload.retrying(&visitor).await;
    child.kill().await.expect("the member's process can be killed");
    workload
}

async fn churn(mut workload: Workload) -> Workload {
    for _ in 0..2 {
        let visitor = workload.visitor();
        let (mq, _subscriptions) = workload.admit(&visitor).await;
        workload = workload.rejoin().await;
        workload.retrying(&visitor).await;
        mq.shutdown().await.expect("a member can leave");
    }
    workload
}
