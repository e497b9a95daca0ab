//! The accounts. A producer takes money from one and notes a transfer; a consumer adds it to another and notes a credit.

use std::fmt;

use serde::{Deserialize, Serialize};
use sqlx::Pool;

use crate::database::{Sql, run};

pub(super) const ACCOUNTS: i64 = 200;
const OPENING_BALANCE: i64 = 1_000_000;

#[derive(Serialize, Deserialize)]
pub(super) struct Transfer {
    pub(super) id: i64,
    pub(super) source: i64,
    /// Counts the transfers of its source, from 1.
    pub(super) number: i64,
    pub(super) target: i64,
    pub(super) amount: i64,
}

impl Transfer {
    pub(super) fn debit(&self) -> String {
        let Self { id, source, number, target, amount } = self;
        format!(
            "UPDATE accounts SET balance = balance - {amount}, sent = {number} WHERE id = {source};
             INSERT INTO transfers VALUES ({id}, {source}, {number}, {target}, {amount});"
        )
    }

    /// Nothing here would refuse a second credit.
    pub(super) fn credit(&self) -> String {
        let Self { id, source, target, amount, .. } = self;
        format!(
            "UPDATE progress SET credited = credited + 1 WHERE source = {source};
             INSERT INTO credits SELECT {id}, credited FROM progress WHERE source = {source};
             UPDATE accounts SET balance = balance + {amount} WHERE id = {target};"
        )
    }
}

pub(super) async fn open<DB: Sql>(pool: &Pool<DB>) {
    let accounts = Vec::from_iter((0..ACCOUNTS).map(|id| format!("({id}, {OPENING_BALANCE}, 0)"))).join(",");
    let tables = format!(
        "CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT, sent BIGINT);
         CREATE TABLE progress (source BIGINT PRIMARY KEY, credited BIGINT);
         CREATE TABLE transfers (id BIGINT PRIMARY KEY, source BIGINT, number BIGINT, target BIGINT, amount BIGINT);
         CREATE TABLE credits (id BIGINT, number BIGINT);
         CREATE INDEX credits_id ON credits (id);
         INSERT INTO accounts VALUES {accounts};
         INSERT INTO progress SELECT id, 0 FROM accounts;"
    );
    run(pool, tables).await.expect("the database is up and empty");
}

/// How many transfers have been committed, and how many credits.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) sent: i64,
    pub(super) credited: i64,
}

impl Progress {
    pub(super) async fn read<DB: Sql>(pool: &Pool<DB>) -> sqlx::Result<Self> {
        let rows = run(pool, "SELECT (SELECT sum(sent) FROM accounts), (SELECT sum(credited) FROM progress)")
            .await?;
        Ok(Self { sent: rows[0][0], credited: rows[0][1] })
    }
}

/// What the tables show in the end. It displays as a few lines of text.
#[derive(Debug)]
pub struct Audit {
    committed: i64,
    deliveries: u64,
    /// Each is a kind of fault, with how often it is there.
    findings: Vec<(&'static str, i64)>,
}

const CHECKS: [(&str, &str); 6] = [
    ("never credited", "SELECT count(*) FROM transfers t WHERE NOT EXISTS (SELECT 1 FROM credits c WHERE c.id = t.id)"),
    ("credited again", "SELECT count(*) - count(DISTINCT id) FROM credits"),
    (
        "credited without a commit",
        "SELECT count(*) FROM credits c WHERE NOT EXISTS (SELECT 1 FROM transfers t WHERE t.id = c.id)",
    ),
    ("out of order", "SELECT count(*) FROM transfers t JOIN credits c ON c.id = t.id WHERE c.number <> t.number"),
    ("left in the outbox", "SELECT (SELECT count(*) FROM anymq_outbox) + (SELECT count(*) FROM anymq_outbox_parked)"),
    (
        "wrong balances",
        "SELECT count(*) FROM accounts a
         LEFT JOIN (SELECT source, sum(amount) AS total FROM transfers GROUP BY source) paid ON paid.source = a.id
         LEFT JOIN (SELECT target, sum(amount) AS total FROM transfers GROUP BY target) got ON got.target = a.id
         WHERE a.balance + coalesce(paid.total, 0) - coalesce(got.total, 0) <> OPENING_BALANCE",
    ),
];

impl Audit {
    pub(super) async fn take<DB: Sql>(pool: &Pool<DB>, deliveries: u64, dead_letters: u64) -> Self {
        let count = async |query: &str| run(pool, query).await.expect("the database is up")[0][0];
        let mut findings = Vec::new();
        for (finding, query) in CHECKS {
            findings.push((
                finding,
                count(&query.replace("OPENING_BALANCE", &OPENING_BALANCE.to_string())).await,
            ));
        }
        findings.push(("dead letters", dead_letters as i64));
        Self { committed: count("SELECT count(*) FROM transfers").await, deliveries, findings }
    }

    /// Whether every committed transfer has taken effect once and in order, and nothing else has.
    pub fn is_clean(&self) -> bool {
        self.findings.iter().all(|&(_, count)| count == 0)
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  committed: {}; attempts: {}", self.committed, self.deliveries)?;
        self.findings.iter().try_for_each(|(finding, count)| write!(f, "\n  {finding}: {count}"))
    }
}
