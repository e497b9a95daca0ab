//! One SQLite file, one workload, and a series of faults of the processes that share it.

use std::{fs, path::PathBuf, time::Duration};

use anymq::MessageQueueFactory;
use tempfile::TempDir;
use tokio::{
    process::Child,
    time::{Instant, sleep},
};

use super::{
    extras::Extras,
    history::Verdict,
    member_faults::{churn, crash_loop, kill_a_member, start_a_member},
    wait::{PATIENCE, until},
    workload::Workload,
};
use crate::{cli::signal, sqlite_toml};

/// Longer than a member may be silent.
const FREEZE: Duration = Duration::from_secs(8);

/// Something that goes wrong with another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ProcessFault {
    /// A member gets `kill -9` during a retry
    Kill,
    /// A member gets `kill -9` in the middle of a write
    KillInWrite,
    /// A member is stopped between two writes. Everything must work again while it still is
    Freeze,
    /// A member is stopped for 8 s in the middle of a write
    FreezeInWrite,
    /// A message aborts one member's process after another, until it is a dead letter
    CrashLoop,
    /// Members join and leave during retries
    Churn,
}

/// A plan for a run on SQLite.
#[derive(Clone, Debug)]
pub struct FileRound {
    /// Picks the order and timing of the faults, and the load.
    pub seed: u64,
    /// Each happens once.
    pub faults: Vec<ProcessFault>,
    /// The fewest confirmed messages. The faults are spread over them.
    pub messages: usize,
    /// The most messages a second.
    pub rate: u32,
    /// The `faults` binary, which serves as the other process.
    pub program: PathBuf,
}

impl FileRound {
    /// Runs it. It tells `progress` of each fault, and how long it took until everything worked again.
    pub async fn run(&self, progress: impl Fn(ProcessFault, Duration)) -> Verdict {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut faults = self.faults.clone();
        random.shuffle(&mut faults);
        let folder = TempDir::new().expect("a temporary folder");
        let toml = sqlite_toml(folder.path()) + "retention = '10s'";
        let mut workload =
            Workload::start(MessageQueueFactory::new(), toml, self.seed, self.rate, Workload::USUAL_PAUSE)
                .await;
        let mut extras = Extras::start(workload.client()).await;

        for (done, &fault) in faults.iter().enumerate() {
            workload.reach(self.messages * (done + 1) / (faults.len() + 1)).await;
            sleep(Duration::from_millis(random.u64(..500))).await;
            workload.publish_delayed(FREEZE / 2).await;
            let survivor;
            (workload, survivor) = self.inflict(fault, workload).await;
            let began = Instant::now();
            tokio::join!(workload.recovery(), extras.recovery());
            progress(fault, began.elapsed());
            if let Some(child) = survivor {
                end_cleanly(child).await;
            }
        }
        workload.reach(self.messages).await;
        extras.stop().await;
        workload.finish(PATIENCE).await
    }

    /// Returns once the workload can recover. It also gives the other process, if that still lives.
    async fn inflict(&self, fault: ProcessFault, mut workload: Workload) -> (Workload, Option<Child>) {
        match fault {
            ProcessFault::Kill => (kill_a_member(workload, &self.program).await, None),
            ProcessFault::KillInWrite => {
                let (workload, mut child) = start_a_member(workload, &self.program).await;
                stop(&child, &workload, true).await;
                child.kill().await.expect("the member's process can be killed");
                (workload, None)
            }
            ProcessFault::Freeze => {
                let (workload, child) = start_a_member(workload, &self.program).await;
                stop(&child, &workload, false).await;
                (workload, Some(child))
            }
            ProcessFault::FreezeInWrite => {
                let (workload, child) = start_a_member(workload, &self.program).await;
                stop(&child, &workload, true).await;
                sleep(FREEZE).await;
                signal(&child, "CONT").await;
                (workload, Some(child))
            }
            ProcessFault::CrashLoop => {
                crash_loop(&mut workload, &self.program).await;
                (workload, None)
            }
            ProcessFault::Churn => (churn(workload).await, None),
        }
    }
}

/// Stops the process again and again, until that has hit a write or has not. The others' health tells which.
async fn stop(child: &Child, workload: &Workload, in_a_write: bool) {
    until("the right moment to stop the member", async || {
        signal(child, "STOP").await;
        until("the member to stop", async || has_stopped(child)).await;
        let is_right = match workload.mq().health().await {
            Ok(()) => !in_a_write,
            Err(error) => in_a_write && error.message().contains("in the middle of a write"),
        };
        if !is_right {
            signal(child, "CONT").await;
        }
        is_right
    })
    .await;
}

/// A thread goes on for a moment after the signal was sent, and may begin a write.
fn has_stopped(child: &Child) -> bool {
    let id = child.id().expect("the member runs");
    let threads = fs::read_dir(format!("/proc/{id}/task")).expect("Linux lists a process's threads");
    let mut states =
        threads.flatten().filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    states.all(|stat| stat.contains(") T "))
}

async fn end_cleanly(mut child: Child) {
    signal(&child, "CONT").await;
    // This closes its stdin.
    let status = child.wait().await.expect("it can be waited for");
    assert!(status.success(), "the member that was stopped did not end cleanly");
}
