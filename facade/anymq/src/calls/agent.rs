//! openJiuwen's names for an agent's topic and calls.

use anymq_core::{Error, ErrorKind, Result};
use serde::Deserialize;

use super::json_text;
use crate::publish::new_id;

/// The most containers that openJiuwen accepts around a value in a payload.
const MAX_NESTING: usize = 9;

/// An openJiuwen agent, to [call](crate::Mq::remote_agent) or to [serve as](crate::Mq::serve_agent).
///
/// openJiuwen's environment prefix is the `prefix` of `mq.toml`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agent {
    id: String,
    version: String,
}

impl Agent {
    /// The agent with this id and no version.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), version: String::new() }
    }

    /// Sets the version.
    #[must_use]
    pub fn with_version(self, version: impl Into<String>) -> Self {
        Self { version: version.into(), ..self }
    }

    /// The id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// `openjiuwen.single_agent.<id>.<version>`, which ends in a dot when there is no version.
    pub fn topic(&self) -> String {
        format!("openjiuwen.single_agent.{}.{}", self.id, self.version)
    }
}

/// `<conversation_id of the payload, or default_session>_<uuid>`
pub(super) fn invoke_id(payload: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Conversation {
        conversation_id: String,
    }
    let named =
        payload.starts_with(b"{").then(|| serde_json::from_slice::<Conversation>(payload).ok()).flatten();
    format!("{}_{}", named.as_ref().map_or("default_session", |named| &named.conversation_id), new_id())
}

/// Whether a reply address is named like the inbox of an openJiuwen runner.
pub(super) fn is_runner_inbox(name: &str) -> bool {
    name.starts_with("openjiuwen.reply.runner.") || name.contains(".openjiuwen.reply.runner.")
}

/// openJiuwen drops a deeper payload without a word, so it is refused here.
pub(super) fn check_nesting(payload: &[u8]) -> Result<()> {
    match json_text::nesting(payload) {
        depth if depth > MAX_NESTING => Err(Error::new(
            ErrorKind::InvalidMessage,
            format!(
                "the payload is nested {depth} deep, and openJiuwen's agents accept {MAX_NESTING}; flatten it"
            ),
        )),
        _ => Ok(()),
    }
}
