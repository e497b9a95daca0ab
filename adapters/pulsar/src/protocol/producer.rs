//! A producer, as the broker knows it: it sends entries to one partition.

use std::sync::Arc;

use anymq_core::{Error, ErrorKind, QueueMessage, Result, now_ms};
use prost::Message as _;
use pulsar::{
    Payload,
    proto::{CommandCloseProducer, CommandProducer, Schema},
};

use super::{
    batch,
    command::command,
    connection::{Connection, PendingReceipt},
    entry,
    schema::{self, Borrowed},
};
use crate::error::Refusal;

/// Dropping it closes the producer, also while it is being opened.
pub(crate) struct PartitionProducer {
    connection: Arc<Connection>,
    id: u64,
    /// The broker chooses it.
    name: String,
    schema: Option<Borrowed>,
}

impl PartitionProducer {
    /// `connection` leads to the broker that serves the partition.
    pub(crate) async fn open(connection: Arc<Connection>, partition: &str) -> Result<Self> {
        match Self::open_with(connection.clone(), partition, None).await {
            Err(error) if Refusal::of(&error) == Some(Refusal::SchemaRequired) => {
                let schema = schema::latest(&connection, partition).await?;
                Self::open_with(connection, partition, Some(schema)).await
            }
            outcome => outcome,
        }
    }

    async fn open_with(connection: Arc<Connection>, partition: &str, schema: Option<Schema>) -> Result<Self> {
        let id = connection.new_id();
        connection.add_producer(id)?;
        let mut producer = Self { connection, id, name: String::new(), schema: None };
        let kind = schema.as_ref().map(Schema::r#type);
        let build = |request_id| {
            command!(Producer, producer: CommandProducer {
                topic: partition.into(),
                producer_id: id,
                request_id,
                user_provided_producer_name: Some(false),
                schema,
                ..Default::default()
            })
        };
        let opened = producer.connection.request(build, |answer| answer.producer_success).await?;
        producer.name = opened.producer_name;
        producer.schema = kind.map(|kind| Borrowed { kind, version: opened.schema_version });
        Ok(producer)
    }

    /// Whether each message needs an entry of its own.
    pub(crate) fn has_schema(&self) -> bool {
        self.schema.is_some()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.connection.has_producer(self.id)
    }

    /// Sends a message, and `others` in the same entry. After an error they were not sent.
    pub(crate) async fn send(
        &self,
        first: &QueueMessage,
        others: &[&QueueMessage],
    ) -> Result<PendingReceipt> {
        let mut payload = batch::pack(first, others, now_ms());
        payload.metadata.producer_name.clone_from(&self.name);
        if let Some(schema) = &self.schema {
            schema.label(&mut payload)?;
        }
        let limit = self.connection.max_message_bytes();
        let mut size = encoded_size(&payload);
        // A message that is passed on may have fitted its topic only because its producer compressed it.
        if size > limit && (first.origin().is_some() || first.only_group().is_some()) {
            entry::compress(&mut payload);
            size = encoded_size(&payload);
        }
        // The broker would answer an oversized frame by hanging up on every producer.
        if size > limit {
            let text = format!(
                "the message has {size} bytes with its headers, and Pulsar takes {limit}; shorten it"
            );
            return Err(Error::new(ErrorKind::TooLarge, text));
        }
        self.connection.send_entry(self.id, payload, size).await
    }
}

impl Drop for PartitionProducer {
    fn drop(&mut self) {
        self.connection.remove_producer(self.id);
        let close = CommandCloseProducer { producer_id: self.id, request_id: self.connection.new_id() };
        self.connection.send_command(command!(CloseProducer, close_producer: close));
    }
}

fn encoded_size(payload: &Payload) -> usize {
    payload.metadata.encoded_len() + payload.data.len()
}
