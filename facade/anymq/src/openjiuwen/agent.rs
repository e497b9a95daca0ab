//! An agent's topic, its calls' ids, and its limit on nesting.

use std::sync::Arc;

use anymq_core::{Error, ErrorKind, Result};
use serde::Deserialize;

use super::nesting::nesting;
use crate::{
    calls::{Dialect, MqRemoteClient, Serve},
    mq::Mq,
    publish::new_id,
};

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

impl Mq {
    /// A client for an openJiuwen agent, with its topic names, call ids and nesting limit.
    pub fn remote_agent(&self, agent: &Agent) -> MqRemoteClient {
        self.remote_in_dialect(&agent.topic(), Arc::new(agent.clone()))
    }

    /// Answers calls as an openJiuwen agent, with its topic name, id and nesting limit.
    pub fn serve_agent(&self, agent: &Agent) -> Serve {
        self.serve_in_dialect(&agent.topic(), Arc::new(agent.clone()))
    }
}

impl Dialect for Agent {
    fn server_id(&self) -> &str {
        &self.id
    }

    /// `<conversation_id of the payload, or default_session>_<uuid>`
    fn invoke_id(&self, payload: &[u8]) -> String {
        #[derive(Deserialize)]
        struct Conversation {
            conversation_id: String,
        }
        // serde would also read the struct from a list.
        if payload.starts_with(b"{")
            && let Ok(Conversation { conversation_id }) = serde_json::from_slice(payload)
        {
            return format!("{conversation_id}_{}", new_id());
        }
        format!("default_session_{}", new_id())
    }

    /// openJiuwen drops a deeper payload without a word, so it is refused here.
    fn check_payload(&self, payload: &[u8]) -> Result<()> {
        let depth = nesting(payload);
        if depth <= MAX_NESTING {
            return Ok(());
        }
        let text = format!(
            "the payload is nested {depth} deep, and openJiuwen's agents accept {MAX_NESTING}; flatten it"
        );
        Err(Error::new(ErrorKind::InvalidMessage, text))
    }
}
