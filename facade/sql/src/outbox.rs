//! Writing a message in the program's own transaction.

use anymq::{Error, ErrorKind, Mq, QueueMessage, Result};
use sqlx::Transaction;
use tokio::sync::watch;

use crate::{
    relay::RelayBuilder,
    sql::{Database, FORMAT_VERSION, Statement},
    store::{Store, format},
};

/// Publishes a message if and only if a transaction commits. Clones are cheap, and wake the same relays.
#[derive(Clone, Debug)]
pub struct Outbox {
    mq: Mq,
    /// Tells the relays that a row may be about to commit.
    written: watch::Sender<()>,
}

impl Outbox {
    /// An outbox with this `Mq`'s middleware and limits. Its relays publish through that `Mq`.
    pub fn new(mq: &Mq) -> Self {
        Self { mq: mq.clone(), written: watch::Sender::new(()) }
    }

    /// Writes a message in `tx`, and gives it as it will be published, with its id. It needs no broker.
    ///
    /// A bad name or size is refused before anything is written, so the transaction can go on. A delay or a TTL counts from now.
    pub async fn publish<DB: Database>(
        &self,
        tx: &mut Transaction<'_, DB>,
        topic: &str,
        message: impl Into<QueueMessage>,
    ) -> Result<QueueMessage> {
        let row = self.row(topic, message).await?;
        let insert = format!(
            "INSERT INTO anymq_outbox (topic, message) SELECT ?, ? FROM anymq_format WHERE version = {FORMAT_VERSION}"
        );
        if DB::execute(tx, Statement::new(insert).bind([row.topic(), row.json()])).await? == 0 {
            format::check_version_in::<DB>(tx).await?;
            return Err(Error::new(
                ErrorKind::Backend,
                "the database has ignored an INSERT into anymq_outbox; check its triggers",
            ));
        }
        self.written.send_replace(());
        Ok(row.message)
    }

    /// Does what [`publish`](Self::publish) does but the `INSERT`, for a transaction of Diesel, SeaORM or another client.
    pub async fn row(&self, topic: &str, message: impl Into<QueueMessage>) -> Result<OutboxRow> {
        let message = self.mq.prepare(topic, message).await?.message().clone();
        let json = serde_json::to_string(&message).map_err(|error| {
            Error::new(ErrorKind::InvalidMessage, format!("the message has no JSON form: {error}"))
        })?;
        self.written.send_replace(());
        Ok(OutboxRow { topic: topic.into(), json, message })
    }

    /// The options of a relay, which publishes the committed rows of a pool or a [`Store`]. Any number may run at once.
    pub fn relay(&self, database: impl Into<Store>) -> RelayBuilder {
        RelayBuilder::new(self.mq.clone(), database.into(), self.written.clone())
    }
}

/// The values for `INSERT INTO anymq_outbox (topic, message) VALUES (?, ?)`.
#[derive(Clone, Debug)]
pub struct OutboxRow {
    topic: String,
    json: String,
    message: QueueMessage,
}

impl OutboxRow {
    /// For the column `topic`.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// For the column `message`.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The message as it will be published, with its id.
    pub fn message(&self) -> &QueueMessage {
        &self.message
    }
}
