//! A server's calls by their ids: it tells duplicates, and lets cancellations and credits find their calls.

use std::hash::{BuildHasher, RandomState};

use foldhash::{HashMap, HashSet};
use futures::future::{AbortHandle, AbortRegistration};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::calls::{
    envelope::{DmqKind, Envelope},
    flow::Amount,
};

/// At least this many calls that are over are remembered, and at most twice as many.
const REMEMBERED: usize = 50_000;

/// How much of a stream its caller has read.
pub(super) type Credits = watch::Sender<Amount>;

/// How signals reach a running call.
pub(super) struct Controls {
    pub(super) stop: AbortRegistration,
    /// Only a stream has them.
    pub(super) credits: Option<Credits>,
}

/// The table's end of the [`Controls`].
struct Running {
    stop: AbortHandle,
    credits: Option<Credits>,
    /// Made when a copy of the call comes, and cancelled when the call leaves the table.
    ended: Option<CancellationToken>,
}

/// What the table knew of an id.
pub(super) enum Entry {
    /// Nothing, so it is now entered as running.
    New(Controls),
    /// An earlier copy is running. The token is cancelled when that has ended.
    Running(CancellationToken),
    Over,
}

/// Stands for a call's id. Each table has a secret hash of its own, so no caller can make two ids meet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CallKey(u64);

#[derive(Default)]
pub(super) struct CallTable {
    table: Mutex<Table>,
    hasher: RandomState,
}

#[derive(Default)]
struct Table {
    running: HashMap<CallKey, Running>,
    over_lately: HashSet<CallKey>,
    over_earlier: HashSet<CallKey>,
}

impl CallTable {
    pub(super) fn key(&self, id: &str) -> CallKey {
        CallKey(self.hasher.hash_one(id))
    }

    pub(super) fn begin(&self, key: CallKey, is_stream: bool) -> Entry {
        let mut table = self.table.lock();
        if table.is_over(key) {
            return Entry::Over;
        }
        if let Some(earlier) = table.running.get_mut(&key) {
            return Entry::Running(earlier.ended.get_or_insert_default().clone());
        }
        let (stop, registration) = AbortHandle::new_pair();
        let credits = is_stream.then(Credits::default);
        table.running.insert(key, Running { stop, credits: credits.clone(), ended: None });
        Entry::New(Controls { stop: registration, credits })
    }

    /// Removes a call that is over, so that no copy of it runs.
    pub(super) fn finish(&self, key: CallKey) {
        let mut table = self.table.lock();
        table.remove(key);
        table.mark_over(key);
    }

    /// Removes a call that was not answered, so that a copy of it may run.
    pub(super) fn forget(&self, key: CallKey) {
        self.table.lock().remove(key);
    }

    pub(super) fn is_running(&self, id: &str) -> bool {
        self.table.lock().running.contains_key(&self.key(id))
    }

    /// Whether it was answered or cancelled.
    pub(super) fn is_over(&self, id: &str) -> bool {
        self.table.lock().is_over(self.key(id))
    }

    /// Whether a copy of the call is running here, or it was answered or cancelled.
    pub(super) fn knows(&self, id: &str) -> bool {
        let (table, key) = (self.table.lock(), self.key(id));
        table.running.contains_key(&key) || table.is_over(key)
    }

    /// Notes that another server has had the call, so that no copy of it starts here.
    pub(super) fn mark_over(&self, id: &str) {
        self.table.lock().mark_over(self.key(id));
    }

    /// Applies a STOP or a credit, and ignores anything else.
    pub(super) fn handle_signal(&self, signal: &Envelope<'_>) {
        let mut table = self.table.lock();
        let key = self.key(&signal.message_id);
        let call = table.running.get(&key);
        match signal.kind {
            DmqKind::Stop => {
                if let Some(call) = call {
                    call.stop.abort();
                }
                // Also for a call that is unknown, since a STOP can overtake its request.
                table.mark_over(key);
            }
            DmqKind::Credit => {
                if let Some(credits) = call.and_then(|call| call.credits.as_ref())
                    && let Some(read) = signal.extension.as_ref().and_then(|extension| extension.read)
                {
                    credits.send_modify(|known| *known = known.max(read));
                }
            }
            _ => {}
        }
    }
}

impl Table {
    fn is_over(&self, key: CallKey) -> bool {
        self.over_lately.contains(&key) || self.over_earlier.contains(&key)
    }

    fn mark_over(&mut self, key: CallKey) {
        if self.over_lately.len() >= REMEMBERED {
            std::mem::swap(&mut self.over_lately, &mut self.over_earlier);
            self.over_lately.clear();
        }
        self.over_lately.insert(key);
    }

    fn remove(&mut self, key: CallKey) {
        if let Some(ended) = self.running.remove(&key).and_then(|call| call.ended) {
            ended.cancel();
        }
    }
}
