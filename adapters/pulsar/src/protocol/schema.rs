//! Publishing to a topic that takes only producers with a schema. The producer borrows the topic's latest.

use anymq_core::{Error, ErrorKind, Result};
use pulsar::{
    Payload,
    proto::{CommandGetSchema, Schema, schema::Type},
};
use serde::de::IgnoredAny;

use super::{command::command, connection::Connection};
use crate::error;

pub(super) async fn latest(connection: &Connection, topic: &str) -> Result<Schema> {
    let build = |request_id| command!(GetSchema, get_schema: CommandGetSchema { request_id, topic: topic.into(), schema_version: None });
    let mut answer = connection.request(build, |answer| answer.get_schema_response).await?;
    answer.schema.take().ok_or_else(|| error::refused(answer.error_code(), answer.error_message()))
}

/// The schema under which a producer is open.
pub(super) struct Borrowed {
    pub(super) kind: Type,
    pub(super) version: Option<Vec<u8>>,
}

impl Borrowed {
    /// Labels an entry of one message, unless it has the version under which it was first published. The broker does not look at
    /// payloads, so what plainly would not decode is refused here.
    pub(super) fn label(&self, Payload { metadata, data }: &mut Payload) -> Result<()> {
        if metadata.schema_version.is_some() {
            return Ok(());
        }
        let (fits, wanted) = match self.kind {
            Type::Json => (serde_json::from_slice::<IgnoredAny>(data).is_ok(), "JSON"),
            Type::String => (str::from_utf8(data).is_ok(), "UTF-8"),
            other => {
                let text = format!(
                    "the topic enforces a schema of type {other:?}; publish with a client that has it"
                );
                return Err(Error::new(ErrorKind::Conflict, text));
            }
        };
        if !fits && !metadata.null_value() {
            let text = format!("the topic enforces a schema, and the payload is not {wanted}; send that");
            return Err(Error::new(ErrorKind::InvalidMessage, text));
        }
        metadata.schema_version.clone_from(&self.version);
        Ok(())
    }
}
