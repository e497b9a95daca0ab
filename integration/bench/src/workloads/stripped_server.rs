//! The least that a server must do for what `docs/calls.md` promises a caller.
//!
//! It drops a request that is overdue or has come before, and runs the others side by side, up to a limit. Each can be found
//! by its id and cancelled, and ends at its deadline.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::channel::mpsc;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::sync::CancellationToken;

use super::envelope::Envelope;
use crate::{
    message::{Message, now_ms},
    process,
};

const CONCURRENCY: usize = 256;

/// How many ids it remembers.
const REMEMBERED: usize = 50_000;

pub struct Server {
    replies: mpsc::UnboundedSender<Message>,
    permits: Semaphore,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    seen: HashSet<u64>,
    running: HashMap<u64, CancellationToken>,
}

impl Server {
    pub fn new(replies: mpsc::UnboundedSender<Message>) -> Arc<Self> {
        Arc::new(Self { replies, permits: Semaphore::new(CONCURRENCY), calls: Mutex::default() })
    }

    pub fn start(self: Arc<Self>, id: u64, body: Vec<u8>) {
        tokio::spawn(async move { process::or_exit(self.run(id, &body).await) });
    }

    async fn run(&self, id: u64, body: &[u8]) -> Result<()> {
        let request = Envelope::read(body)?;
        let _permit = self.permits.acquire().await?;
        let Some(left_ms) = request.deadline_ms().checked_sub(now_ms()) else { return Ok(()) };
        let Some(cancel) = self.begin(id) else { return Ok(()) };
        let handling = timeout(Duration::from_millis(left_ms), async { request.reply(id) });
        if let Some(Ok(reply)) = cancel.run_until_cancelled(handling).await {
            _ = self.replies.unbounded_send(reply?);
        }
        self.calls.lock().running.remove(&id);
        Ok(())
    }

    /// None for a repeat.
    fn begin(&self, id: u64) -> Option<CancellationToken> {
        let mut calls = self.calls.lock();
        if calls.seen.len() == REMEMBERED {
            calls.seen.clear();
        }
        calls.seen.insert(id).then(|| calls.running.entry(id).or_default().clone())
    }
}
