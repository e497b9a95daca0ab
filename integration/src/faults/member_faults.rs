//! The faults of members, which are the same on every backend. `program` is the `faults` binary.

use std::{path::Path, process::Stdio};

use anymq::QueueMessage;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

use super::{
    member::{CRASH_LIMIT, Member, POISON, TOPIC},
    names::Group,
    wait::{PATIENCE, until},
    workload::Workload,
};

/// The process stops cleanly when its stdin is closed.
fn spawn_member(member: &Member, program: &Path) -> Child {
    let mut command = Command::new(program);
    command.arg("--member").arg(serde_json::to_string(member).expect("its path is text"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    command.spawn().expect("the member's process starts")
}

/// Leaves the unordered group to a process that is started again whenever it has died.
pub(super) async fn crash_loop(workload: &mut Workload, program: &Path) {
    workload.leave_unordered().await;
    let (mq, group) = (workload.mq(), Group::Unordered.name());
    let count_letters = async || mq.status(TOPIC, group).await.expect("the broker is up").dead_letters();
    let earlier_letters = count_letters().await;
    let poison = QueueMessage::json(&POISON).expect("it has only numbers");
    mq.publish(TOPIC, poison).to_group(group).await.expect("the broker is up");
    for crashes in 0.. {
        assert!(crashes <= CRASH_LIMIT + 2, "the crash loop does not end");
        let mut child = spawn_member(&Member { dies_of_poison: true, ..workload.visitor() }, program);
        let stdin = child.stdin.take();
        tokio::select! {
            _ = child.wait() => continue,
            () = until("the poison's dead letter", async || count_letters().await > earlier_letters) => {}
        }
        drop(stdin);
        assert!(
            child.wait().await.is_ok_and(|status| status.success()),
            "the last member did not stop cleanly"
        );
        break;
    }
    for letter in mq.dead_letters(TOPIC, group).list().await.expect("the broker is up") {
        assert_eq!(letter.decode_json().ok(), Some(POISON), "an innocent message is dead: {letter:?}");
    }
    workload.join_unordered().await;
}

/// Starts a member in another process, and returns once that has a message in backoff.
pub(super) async fn start_a_member(workload: Workload, program: &Path) -> (Workload, Child) {
    let visitor = workload.visitor();
    let mut child = spawn_member(&visitor, program);
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    let joined = timeout(PATIENCE, lines.next_line()).await;
    assert!(matches!(joined, Ok(Ok(Some(_)))), "the member's process did not join");
    let workload = workload.rejoin().await;
    workload.retrying(&visitor).await;
    (workload, child)
}

pub(super) async fn kill_a_member(workload: Workload, program: &Path) -> Workload {
    let (workload, mut child) = start_a_member(workload, program).await;
    child.kill().await.expect("the member's process can be killed");
    workload
}

pub(super) async fn churn(mut workload: Workload) -> Workload {
    for _ in 0..2 {
        let visitor = workload.visitor();
        let (mq, _subscriptions) = workload.admit(&visitor).await;
        workload = workload.rejoin().await;
        workload.retrying(&visitor).await;
        mq.shutdown().await.expect("a member can leave");
    }
    workload
}
