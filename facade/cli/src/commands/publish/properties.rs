//! The options that set a message's properties.

use std::time::Duration;

use anymq::QueueMessage;

use crate::values;

#[derive(clap::Args)]
#[command(next_help_heading = "Properties")]
pub(super) struct Properties {
    /// The message's id [default: a UUID]
    #[arg(long)]
    id: Option<String>,
    /// The ordering key
    #[arg(long)]
    key: Option<String>,
    /// The tag that consumers can filter by
    #[arg(long)]
    tag: Option<String>,
    /// A header; repeat it for more
    #[arg(long = "header", value_name = "K=V", value_parser = header)]
    headers: Vec<(String, String)>,
    /// The media type of the payload, such as application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Expire this long after publishing, such as 10m
    #[arg(long, value_name = "D", value_parser = values::positive_duration)]
    ttl: Option<Duration>,
    /// Deliver this long after publishing, up to 72h
    #[arg(long, value_name = "D", value_parser = values::duration)]
    delay: Option<Duration>,
    /// From 0 to 9, the most urgent
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=9))]
    priority: Option<u8>,
}

impl Properties {
    /// Sets each property that was given, in place of the message's own.
    pub(super) fn apply(&self, message: QueueMessage) -> QueueMessage {
        let message = self.id.iter().fold(message, QueueMessage::with_message_id);
        let message = self.key.iter().fold(message, QueueMessage::with_key);
        let message = self.tag.iter().fold(message, QueueMessage::with_tag);
        let message = self.content_type.iter().fold(message, QueueMessage::with_content_type);
        let message = self.ttl.into_iter().fold(message, QueueMessage::with_ttl);
        let message = self.delay.into_iter().fold(message, QueueMessage::with_delay);
        let message = self.priority.into_iter().fold(message, QueueMessage::with_priority);
        self.headers.iter().fold(message, |message, (name, value)| message.with_header(name, value.as_str()))
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write it as NAME=VALUE, such as trace_id=t-8848"),
    }
}
