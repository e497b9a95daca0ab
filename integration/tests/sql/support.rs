//! A database of a test's own, and short forms for using it.

use anymq::{Mq, QueueMessage};
use anymq_integration::{
    database::{Server, Sql, run},
    program::{Reader, connect},
    unique,
};
use anymq_sql::{Outbox, OutboxStatus, Relay, Store};
use anymq_testkit::eventually;
use sqlx::{MySql, Pool, Postgres, Sqlite, Transaction};
use tempfile::TempDir;

pub(crate) const MEMORY: &str = "backend = 'memory'";

/// It has anymq's tables, and the table `effects` with one number a row.
pub(crate) struct Db<DB: Sql> {
    pub(crate) url: String,
    pub(crate) pool: Pool<DB>,
    pub(crate) store: Store,
    removal: Option<String>,
    _folder: Option<TempDir>,
}

impl Db<Postgres> {
    pub(crate) async fn postgres() -> Self {
        let (server, name) = (Server::Postgres.url(), fresh_name());
        run(&Pool::<Postgres>::connect(&server).await.unwrap(), format!("CREATE SCHEMA {name}"))
            .await
            .unwrap();
        let url =
            format!("{server}{}options[search_path]={name}", if server.contains('?') { '&' } else { '?' });
        Self::open(url, Some(format!("DROP SCHEMA {name} CASCADE")), None).await
    }
}

impl Db<MySql> {
    pub(crate) async fn mysql() -> Self {
        let (server, name) = (Server::Mysql.url(), fresh_name());
        run(&Pool::<MySql>::connect(&server).await.unwrap(), format!("CREATE DATABASE {name}"))
            .await
            .unwrap();
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        Self::open(url, Some(format!("DROP DATABASE {name}")), None).await
    }
}

impl Db<Sqlite> {
    pub(crate) async fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        let url = format!("sqlite:{}", folder.path().join("app.db").display());
        Store::create(&url).await.unwrap().close().await;
        let db = Self::open(url, None, Some(folder)).await;
        run(&db.pool, "PRAGMA journal_mode = WAL").await.unwrap();
        db
    }
}

fn fresh_name() -> String {
    unique("anymq").replace('-', "_")
}

impl<DB: Sql> Db<DB> {
    async fn open(url: String, removal: Option<String>, folder: Option<TempDir>) -> Self {
        let pool = Pool::connect(&url).await.unwrap();
        let db = Self { store: Store::new(pool.clone()), url, pool, removal, _folder: folder };
        db.store.init().await.unwrap();
        db.run("CREATE TABLE effects (number BIGINT)").await;
        db
    }

    pub(crate) async fn remove(self) {
        if let Some(removal) = &self.removal {
            // A relay that is still stopping may make this deadlock.
            eventually("the database is removed", || async { run(&self.pool, removal).await.is_ok() }).await;
        }
    }

    pub(crate) async fn run(&self, sql: &str) -> Vec<i64> {
        run(&self.pool, sql).await.unwrap().concat()
    }

    pub(crate) async fn begin(&self) -> Transaction<'static, DB> {
        self.pool.begin().await.unwrap()
    }

    pub(crate) async fn effects(&self) -> Vec<i64> {
        self.run("SELECT number FROM effects ORDER BY number").await
    }

    /// Writes rows as a program in another language would. Each is a topic and a message, without apostrophes or backslashes.
    pub(crate) async fn insert(&self, rows: impl IntoIterator<Item = (&str, impl AsRef<str>)>) {
        self.run(&insert(rows)).await;
    }

    /// Publishes these in one transaction, and commits it.
    pub(crate) async fn commit(
        &self,
        outbox: &Outbox,
        topic: &str,
        messages: impl IntoIterator<Item = QueueMessage>,
    ) {
        let mut tx = self.begin().await;
        for message in messages {
            outbox.publish(&mut tx, topic, message).await.unwrap();
        }
        tx.commit().await.unwrap();
    }

    pub(crate) async fn relay(&self, outbox: &Outbox) -> Relay {
        outbox.relay(self.pool.clone()).start().await.unwrap()
    }

    /// Waits until no row waits for the relay, and so many are parked and held.
    pub(crate) async fn settles_at(&self, parked: u64, held: u64) -> OutboxStatus {
        let is_settled =
            |status: OutboxStatus| (status.waiting, status.parked, status.held) == (0, parked, held);
        let what = format!("{parked} parked rows and {held} held ones");
        eventually(&what, || async { is_settled(self.store.status().await.unwrap()) }).await;
        self.store.status().await.unwrap()
    }
}

pub(crate) fn insert<'a>(rows: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let values: Vec<_> =
        rows.into_iter().map(|(topic, message)| format!("('{topic}', '{}')", message.as_ref())).collect();
    format!("INSERT INTO anymq_outbox (topic, message) VALUES {}", values.join(", "))
}

/// An `Mq` in memory, its outbox, and a reader of the topic `t`.
pub(crate) async fn in_memory() -> (Mq, Outbox, Reader) {
    let mq = connect(MEMORY).await;
    let reader = Reader::start(mq.subscribe("t", "g").ordered(true)).await;
    (mq.clone(), Outbox::new(&mq), reader)
}

pub(crate) fn keyed(key: &str, body: impl ToString) -> QueueMessage {
    QueueMessage::text(body.to_string()).with_key(key)
}

/// The same in the JSON form.
pub(crate) fn row(key: &str, body: impl ToString) -> String {
    format!(r#"{{"key":"{key}","payload_text":"{}"}}"#, body.to_string())
}

pub(crate) fn bodies(messages: &[QueueMessage]) -> Vec<&str> {
    messages.iter().map(|message| message.decode_text().unwrap()).collect()
}

/// The numbers that are the bodies of one key, each at its first arrival.
pub(crate) fn first_arrivals(messages: &[QueueMessage], key: &str) -> Vec<usize> {
    let mut seen = std::collections::HashSet::new();
    let of_key = messages.iter().filter(|message| message.key() == Some(key));
    of_key
        .map(|message| message.decode_text().unwrap().parse().unwrap())
        .filter(|&number| seen.insert(number))
        .collect()
}
