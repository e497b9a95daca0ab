//! A member of a group, or a broadcast subscriber. It claims messages only when the engine asks, and so buffers none.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use anymq_core::{Consumer, GroupSpec, Inbound, Result, Token, adapter::WindowFallback, async_trait};
use rusqlite::Connection;

use super::{claim::Claim, membership::Membership};
use crate::{
    admin,
    connection::{Commit, Database},
    queue::Queue,
};

/// The pause after a claim that the file did not allow for now.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Subscriber {
    membership: Membership,
    queue: Queue,
    buffer_bytes: usize,
    window: AtomicUsize,
    fallback: WindowFallback,
    unacked: AtomicUsize,
}

impl Subscriber {
    pub(crate) async fn join(database: &Database, spec: &GroupSpec) -> Result<Self> {
        let (config, declared) = (database.config.clone(), spec.clone());
        let declare = move |db: &Connection| admin::declare_group(db, &declared, &config.settings);
        let commit = if spec.group().is_some() { Commit::Synced } else { Commit::Unsynced };
        let (membership, queue) = Membership::join(database, false, commit, declare).await?;
        Ok(Self {
            membership,
            queue,
            buffer_bytes: spec.buffer_bytes().unwrap_or(usize::MAX),
            window: spec.window().into(),
            fallback: WindowFallback::new(spec),
            unacked: 0.into(),
        })
    }

    fn room(&self) -> usize {
        self.window.load(SeqCst).saturating_sub(self.unacked.load(SeqCst))
    }
}

#[async_trait]
impl Consumer for Subscriber {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        self.fallback.apply(self);
        let Membership { database, id, member } = &self.membership;
        loop {
            self.membership.check()?;
            let most_messages = max.min(self.room());
            if most_messages == 0 {
                member.wake.notified().await;
                continue;
            }
            let claim =
                Claim { queue: self.queue, member_id: *id, most_messages, most_bytes: self.buffer_bytes };
            match database.write(Commit::Unsynced, move |db| Ok(claim.run(db)?)).await {
                Ok(None) => member.lease.revoke(),
                Ok(Some(records)) if records.is_empty() => member.wake.notified().await,
                Ok(Some(records)) => {
                    self.unacked.fetch_add(records.len(), SeqCst);
                    return Ok(self.membership.hand_out(records));
                }
                // Leaving would repeat what the member holds, and lose a broadcast's queue. Health shows the cause.
                Err(error) if error.is_temporary() => tokio::time::sleep(RETRY_PAUSE).await,
                Err(error) => return Err(error),
            }
        }
    }

    fn ack(&self, token: Token) {
        self.membership.ack(&token, self.queue);
        let was_full = self.unacked.fetch_sub(1, SeqCst) >= self.window.load(SeqCst);
        if was_full {
            self.membership.member.wake.notify_one();
        }
    }

    fn set_window(&self, messages: usize) {
        self.fallback.note_window();
        if self.window.swap(messages, SeqCst) < messages {
            self.membership.member.wake.notify_one();
        }
    }

    async fn close(&self) -> Result<()> {
        self.membership.close().await
    }
}
