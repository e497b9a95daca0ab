//! What a kind of peer expects of calls, beyond the wire format.

use std::fmt::Debug;

use anymq_core::Result;

use crate::publish::new_id;

/// A client and a server each have one.
pub(crate) trait Dialect: Debug + Send + Sync {
    /// The name by which envelopes know the server.
    fn server_id(&self) -> &str;

    /// The id of a new call that wants one reply.
    fn invoke_id(&self, payload: &[u8]) -> String;

    /// Refuses JSON that the peer cannot take.
    fn check_payload(&self, payload: &[u8]) -> Result<()>;
}

/// anymq's own: a server is known by its topic, and takes any JSON.
#[derive(Debug)]
pub(crate) struct Plain {
    pub(crate) topic: String,
}

impl Dialect for Plain {
    fn server_id(&self) -> &str {
        &self.topic
    }

    fn invoke_id(&self, _: &[u8]) -> String {
        new_id()
    }

    fn check_payload(&self, _: &[u8]) -> Result<()> {
        Ok(())
    }
}
