//! The least that a server must do for what `docs/calls.md` promises a caller.
//!
//! It drops a request that is overdue or has come before, and catches a handler's panic. A handler that answers without waiting
//! needs no task, no timer and no way to cancel it, so it has none of those.

use std::{collections::HashSet, panic::catch_unwind};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use super::envelope::Envelope;
use crate::message::{Message, now_ms};

/// How many ids it remembers.
const REMEMBERED: usize = 50_000;

#[derive(Default)]
pub struct Server {
    seen: Mutex<HashSet<u64>>,
}

impl Server {
    /// The reply, unless the request is dropped.
    pub fn answer(&self, id: u64, request: Envelope<'_>) -> Result<Option<Message>> {
        if request.deadline_ms() <= now_ms() || self.is_repeat(id) {
            return Ok(None);
        }
        catch_unwind(|| request.reply(id)).map_err(|_| anyhow!("the handler panicked"))?.map(Some)
    }

    fn is_repeat(&self, id: u64) -> bool {
        let mut seen = self.seen.lock();
        if seen.len() == REMEMBERED {
            seen.clear();
        }
        !seen.insert(id)
    }
}
