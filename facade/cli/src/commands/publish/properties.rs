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
    pub(super) fn apply(&self, mut message: QueueMessage) -> QueueMessage {
        if let Some(id) = &self.id {
            message = message.with_message_id(id);
        }
        if let Some(key) = &self.key {
            message = message.with_key(key);
        }
        if let Some(tag) = &self.tag {
            message = message.with_tag(tag);
        }
        if let Some(content_type) = &self.content_type {
            message = message.with_content_type(content_type);
        }
        if let Some(ttl) = self.ttl {
            message = message.with_ttl(ttl);
        }
        if let Some(delay) = self.delay {
            message = message.with_delay(delay);
        }
        if let Some(priority) = self.priority {
            message = message.with_priority(priority);
        }
        for (name, value) in &self.headers {
            message = message.with_header(name, value.as_str());
        }
        message
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write it as NAME=VALUE, such as trace_id=t-8848"),
    }
}
