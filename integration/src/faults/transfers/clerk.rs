//! The processes that produce, relay and consume transfers. Each runs until it is killed.

use std::{fs::File, future::pending, io::Write, path::PathBuf, time::Duration};

use anymq::{Delivery, Mq, QueueMessage, RetryPolicy};
use anymq_sql::{Dedup, Outbox};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use sqlx::{Pool, Transaction, pool::PoolOptions};
use tokio::time::sleep;

use super::ledger::{ACCOUNTS, Progress, Transfer};
use crate::{database::Sql, program::connect};

pub(super) const TOPIC: &str = "transfers";
pub(super) const GROUP: &str = "credits";

/// Producers wait while consumers are this far behind, so that all of them are at work until the end.
const MAX_LEAD: i64 = 3000;

const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Job {
    Produce,
    Relay,
    Consume,
}

/// All that such a process needs to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clerk {
    pub(super) job: Job,
    /// The text of its `mq.toml`.
    pub(super) config: String,
    pub(super) database: String,
    pub(super) seed: u64,
    /// The most transactions a second, for a producer.
    pub(super) rate: u32,
    /// A consumer appends a byte to it for each attempt.
    pub(super) tally: PathBuf,
}

impl Clerk {
    /// Writes `ready` on stderr once it has started. It never returns.
    pub async fn work(&self) {
        if self.database.starts_with("postgres") {
            self.work_on::<sqlx::Postgres>().await;
        } else {
            self.work_on::<sqlx::MySql>().await;
        }
    }

    async fn work_on<DB: Sql>(&self) {
        let mq = connect(&self.config).await;
        let pool = PoolOptions::<DB>::new()
            .test_before_acquire(false)
            .connect(&self.database)
            .await
            .expect("the database is up");
        match self.job {
            Job::Produce => {
                eprintln!("ready");
                join_all([0, 1].map(|worker| self.produce(&mq, &pool, worker))).await;
            }
            Job::Relay => {
                let _relay = Outbox::new(&mq).relay(pool).start().await.expect("the tables are there");
                eprintln!("ready");
                pending().await
            }
            Job::Consume => self.consume(&mq, pool).await,
        }
    }

    async fn produce<DB: Sql>(&self, mq: &Mq, pool: &Pool<DB>, worker: u64) {
        let outbox = Outbox::new(mq);
        let mut random = fastrand::Rng::with_seed(self.seed ^ worker);
        loop {
            if !Progress::read(pool).await.is_ok_and(|now| now.sent - now.credited < MAX_LEAD) {
                sleep(PAUSE).await;
                continue;
            }
            for _ in 0..10 {
                let (paid, ()) =
                    tokio::join!(pay(&outbox, pool, &mut random), sleep(Duration::from_secs(2) / self.rate));
                if let Err(error) = paid {
                    tracing::debug!(%error, "a transaction has failed");
                    break;
                }
            }
        }
    }

    async fn consume<DB: Sql>(&self, mq: &Mq, pool: Pool<DB>) {
        let tally = File::options().append(true).open(&self.tally).expect("the tally exists");
        let credit = Dedup::new(pool).handler(async |tx: &mut Transaction<'_, DB>, delivery: Delivery| {
            DB::run(tx, delivery.message().decode_json::<Transfer>()?.credit()).await?;
            Ok(())
        });
        let counted = move |delivery| {
            (&tally).write_all(b".").expect("the tally is writable");
            credit(delivery)
        };
        let subscribe =
            mq.subscribe(TOPIC, GROUP).ordered(true).concurrency(8).retry(RetryPolicy::attempts(5));
        let subscription = subscribe.start(counted).await.expect("a member can join");
        eprintln!("ready");
        eprintln!("the subscription has ended: {:?}", subscription.closed().await);
        pending().await
    }
}

/// Makes a few transfers from one account. One transaction in ten is rolled back.
async fn pay<DB: Sql>(
    outbox: &Outbox,
    pool: &Pool<DB>,
    random: &mut fastrand::Rng,
) -> Result<(), Box<dyn std::error::Error>> {
    let source = random.i64(0..ACCOUNTS);
    let mut tx = pool.begin().await?;
    // The lock makes each commit for this key come before its next insert.
    let sent =
        DB::run(&mut tx, format!("SELECT sent FROM accounts WHERE id = {source} FOR UPDATE")).await?[0][0];
    let mut debits = String::new();
    for number in sent + 1..=sent + random.i64(1..10) {
        let transfer = Transfer {
            id: random.i64(1..),
            source,
            number,
            target: random.i64(0..ACCOUNTS),
            amount: random.i64(1..1000),
        };
        outbox.publish(&mut tx, TOPIC, QueueMessage::json(&transfer)?.with_key(source.to_string())).await?;
        debits += &transfer.debit();
    }
    DB::run(&mut tx, debits).await?;
    if random.u8(..10) == 0 { Ok(tx.rollback().await?) } else { Ok(tx.commit().await?) }
}
