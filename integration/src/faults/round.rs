//! One broker, one workload, and a series of faults.

use std::{fmt, path::PathBuf, time::Duration};

use anymq::MessageQueueFactory;
use tokio::time::sleep;

use super::{
    fault::Fault,
    history::{Verdict, Violation},
    usage::Usage,
    wait::{PATIENCE, within},
    workload::Workload,
};
use crate::{Broker, private::PrivateBroker};

/// By how much the usage of a running `Mq` may grow over a round. Clients open some connections only on demand.
const ALLOWANCE: usize = 4;

/// A plan for a run. It needs a process to itself, since it counts that process's tasks and descriptors.
#[derive(Clone, Debug)]
pub struct Round {
    /// The kind of broker to start.
    pub broker: Broker,
    /// Picks the order and timing of the faults, and the load.
    pub seed: u64,
    /// Each happens once, if the broker can have it.
    pub faults: Vec<Fault>,
    /// The fewest confirmed messages. The faults are spread over them.
    pub messages: usize,
    /// The most messages a second.
    pub rate: u32,
    /// The `faults` binary, which serves as the member that is killed.
    pub program: PathBuf,
}

/// The outcome of a [`Round`]. It displays as a few lines of text.
#[derive(Clone, Debug)]
pub struct Report {
    /// What the checker found, and the leaks.
    pub verdict: Verdict,
    /// For each fault, the time from its end until everything worked again.
    pub recoveries: Vec<(Fault, Duration)>,
}

impl Round {
    /// Runs it, and tells `progress` of each recovery.
    pub async fn run(&self, progress: impl Fn(Fault, Duration)) -> Report {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut faults: Vec<_> = self.faults.iter().filter(|fault| fault.applies_to(self.broker)).collect();
        random.shuffle(&mut faults);
        let broker = PrivateBroker::setup(self.broker).proxied().start().await;
        let idle = idle_usage(&broker).await;

        let mut workload = Workload::start(
            MessageQueueFactory::new(),
            broker.toml(),
            self.seed,
            self.rate,
            Workload::USUAL_PAUSE,
        )
        .await;
        workload.warm_up().await;
        let working = Usage::now(broker.proxy());

        let mut recoveries = Vec::new();
        for (done, &&fault) in faults.iter().enumerate() {
            workload.reach(self.messages * (done + 1) / (faults.len() + 1)).await;
            sleep(Duration::from_millis(random.u64(..500))).await;
            workload = fault.inflict(&broker, workload, &self.program, &mut random).await;
            let recovery = workload.recovery().await;
            progress(fault, recovery);
            recoveries.push((fault, recovery));
        }
        workload.reach(self.messages).await;

        let while_working = leak("while working", &broker, working, ALLOWANCE).await;
        let mut verdict = workload.finish(PATIENCE).await;
        verdict.violations.extend(while_working);
        verdict.violations.extend(leak("after the shutdown", &broker, idle, 0).await);
        Report { verdict, recoveries }
    }
}

/// The usage without an `Mq`, once one has come and gone: client libraries set up some things once per process.
async fn idle_usage(broker: &PrivateBroker) -> Usage {
    let config = broker.toml().parse().expect("the configuration is valid");
    let mq = MessageQueueFactory::new().create(&config).await.expect("the broker is up");
    mq.shutdown().await.expect("an idle Mq can shut down");
    drop(mq);
    // Whatever is still closing after this only makes the later comparison more lenient.
    sleep(Duration::from_secs(1)).await;
    Usage::now(broker.proxy())
}

async fn leak(when: &str, broker: &PrivateBroker, before: Usage, allowance: usize) -> Option<Violation> {
    let now = || Usage::now(broker.proxy());
    let is_back = within(PATIENCE, async || now().is_within(before, allowance)).await;
    (!is_back).then(|| Violation::Leak(format!("{when}, {before:?} became {:?}", now())))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((fault, time)) = self.recoveries.iter().max_by_key(|recovery| recovery.1) {
            writeln!(
                f,
                "  faults: {}; the slowest recovery took {time:.1?} ({fault:?})",
                self.recoveries.len()
            )?;
        }
        self.verdict.fmt(f)
    }
}
