//! One broker, one database, two processes of each kind, and a series of faults.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anymq_sql::Store;
use sqlx::{Pool, pool::PoolOptions};
use tempfile::NamedTempFile;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use super::{
    clerk::{Clerk, GROUP, Job, TOPIC},
    ledger::{self, Audit, Progress},
};
use crate::{
    Broker,
    cli::Running,
    database::{Server, Sql},
    faults::wait::{PATIENCE, until, within},
    private::{PrivateBroker, PrivateDatabase},
    program::connect,
};

/// A producer's transaction has this many transfers, on average.
const TRANSFERS_PER_TRANSACTION: u32 = 5;

/// Something that goes wrong among the transfers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TransferFault {
    /// A producer gets `kill -9`
    Producer,
    /// The leading relay gets `kill -9`
    Relay,
    /// The leading relay is stopped until another has published past it
    FrozenRelay,
    /// A consumer gets `kill -9`
    Consumer,
    /// The broker gets `kill -9`, and starts again
    Broker,
    /// The database gets `kill -9`, and starts again
    Database,
}

/// A plan for a run.
#[derive(Clone, Debug)]
pub struct TransferRound {
    /// The kind of broker to start.
    pub broker: Broker,
    /// The kind of database to start.
    pub server: Server,
    /// Picks the order and timing of the faults, and the transfers.
    pub seed: u64,
    /// Each happens once.
    pub faults: Vec<TransferFault>,
    /// The fewest committed transfers. The faults are spread over them.
    pub transfers: usize,
    /// About the most transfers a second.
    pub rate: u32,
    /// The `faults` binary, which serves as each [`Clerk`].
    pub program: PathBuf,
}

impl TransferRound {
    /// Runs it, and tells `progress` how long after each fault all that was committed by then had taken effect.
    pub async fn run(&self, progress: impl Fn(TransferFault, Duration)) -> Audit {
        match self.server {
            Server::Postgres => self.run_on::<sqlx::Postgres>(progress).await,
            Server::Mysql => self.run_on::<sqlx::MySql>(progress).await,
        }
    }

    async fn run_on<DB: Sql>(&self, progress: impl Fn(TransferFault, Duration)) -> Audit {
        let mut bank = Bank::<DB>::open(self).await;
        let mut faults = self.faults.clone();
        bank.random.shuffle(&mut faults);
        for (done, &fault) in faults.iter().enumerate() {
            bank.reach((self.transfers * (done + 1) / (faults.len() + 1)) as i64).await;
            sleep(Duration::from_millis(bank.random.u64(..500))).await;
            bank.inflict(fault).await;
            let began = Instant::now();
            bank.catch_up().await;
            progress(fault, began.elapsed());
        }
        bank.reach(self.transfers as i64).await;
        bank.audit().await
    }
}

struct Bank<'a, DB: Sql> {
    round: &'a TransferRound,
    random: fastrand::Rng,
    clerks: Vec<(Job, Running)>,
    tally: NamedTempFile,
    pool: Pool<DB>,
    broker: PrivateBroker,
    database: PrivateDatabase,
}

impl<'a, DB: Sql> Bank<'a, DB> {
    async fn open(round: &'a TransferRound) -> Self {
        let (broker, database) =
            tokio::join!(PrivateBroker::start(round.broker), PrivateDatabase::start(round.server));
        let pool = PoolOptions::new().connect(&database.url()).await.expect("the database is up");
        Store::new(pool.clone()).init().await.expect("the tables can be made");
        ledger::open(&pool).await;
        let tally = NamedTempFile::new().expect("a temporary file");
        let random = fastrand::Rng::with_seed(round.seed);
        let mut bank = Self { round, random, clerks: Vec::new(), tally, pool, broker, database };
        for job in [Job::Consume, Job::Relay, Job::Produce] {
            bank.hire(job).await;
            bank.hire(job).await;
        }
        bank
    }

    async fn hire(&mut self, job: Job) {
        let clerk = Clerk {
            job,
            config: self.broker.toml(),
            database: self.database.url(),
            seed: self.random.u64(..),
            rate: self.round.rate / TRANSFERS_PER_TRANSACTION / 2,
            tally: self.tally.path().into(),
        };
        let mut command = Command::new(&self.round.program);
        command.arg("--clerk").arg(serde_json::to_string(&clerk).expect("it has only plain fields"));
        self.clerks.push((job, Running::ready(command.stdin(Stdio::piped())).await));
    }

    async fn inflict(&mut self, fault: TransferFault) {
        match fault {
            TransferFault::Producer => self.replace(self.first(Job::Produce)).await,
            TransferFault::Consumer => self.replace(self.first(Job::Consume)).await,
            TransferFault::Relay => {
                let leader = self.leader().await;
                self.replace(leader).await;
            }
            TransferFault::FrozenRelay => {
                let leader = self.leader().await;
                self.clerks[leader].1.signal("STOP").await;
                self.catch_up().await;
                self.clerks[leader].1.signal("CONT").await;
            }
            TransferFault::Broker => self.broker.restart().await,
            TransferFault::Database => self.database.restart().await,
        }
    }

    fn first(&self, job: Job) -> usize {
        self.clerks.iter().position(|clerk| clerk.0 == job).expect("each job has clerks")
    }

    /// An instance's name has its process id.
    async fn leader(&mut self) -> usize {
        let marks: Vec<_> =
            self.clerks.iter_mut().map(|clerk| format!("-{}-", clerk.1.child().id().unwrap_or(0))).collect();
        let store = Store::new(self.pool.clone());
        let mut leader = None;
        until("a leading relay", async || {
            let holder = store.status().await.ok().and_then(|status| status.relay).unwrap_or_default();
            leader = marks.iter().position(|mark| holder.contains(mark));
            leader.is_some()
        })
        .await;
        leader.expect("it was waited for")
    }

    async fn replace(&mut self, index: usize) {
        let (job, process) = self.clerks.remove(index);
        process.kill().await;
        self.hire(job).await;
    }

    async fn progress(&self) -> Progress {
        let mut progress = None;
        until("the database", async || {
            progress = Progress::read(&self.pool).await.ok();
            progress.is_some()
        })
        .await;
        progress.expect("it was waited for")
    }

    /// Waits for this many credits, as long as any are made.
    async fn reach(&self, credits: i64) {
        let mut last = (self.progress().await.credited, Instant::now());
        while last.0 < credits {
            sleep(Duration::from_millis(200)).await;
            let credited = self.progress().await.credited;
            if credited > last.0 {
                last = (credited, Instant::now());
            }
            let logs = || {
                Vec::from_iter(
                    self.clerks.iter().map(|(job, process)| format!("{job:?}: {}", process.stderr())),
                )
            };
            assert!(
                last.1.elapsed() < PATIENCE,
                "the credits have stopped at {credited}:\n{}",
                logs().concat()
            );
        }
    }

    /// Waits for as many credits as there are transfers now, and some more, which shows that every part works.
    async fn catch_up(&self) {
        self.reach(self.progress().await.sent + 50).await;
    }

    async fn audit(mut self) -> Audit {
        for (_, producer) in self.clerks.extract_if(.., |clerk| clerk.0 == Job::Produce).collect::<Vec<_>>() {
            producer.kill().await;
        }
        let mq = connect(&self.broker.toml()).await;
        let store = Store::new(self.pool.clone());
        let mut dead_letters = 0;
        // If it never settles, the audit says what is missing.
        within(PATIENCE, async || {
            let is_relayed = store.status().await.is_ok_and(|status| status.waiting == 0);
            let group = mq.status(TOPIC, GROUP).await.expect("the broker is up");
            dead_letters = group.dead_letters();
            let now = self.progress().await;
            is_relayed && group.backlog() == 0 && now.credited >= now.sent
        })
        .await;
        mq.shutdown().await.expect("an idle Mq can shut down");
        let deliveries = self.tally.as_file().metadata().expect("the tally exists").len();
        Audit::take(&self.pool, deliveries, dead_letters).await
    }
}
