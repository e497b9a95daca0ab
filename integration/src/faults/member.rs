//! The consumers.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anymq::{HandlerError, Mq, RetryPolicy, Subscription};
use anymq_core::now_ms;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    journal::{Attempt, Writer},
    names::{Group, Id},
};

pub(super) const TOPIC: &str = "orders";

/// Keys from here on never fail, so that the time to recover has no backoff in it.
pub(super) const FIRST_PROBE_KEY: u32 = 1000;

/// The unordered group takes two seconds for each message of this key.
pub(super) const SLOW_KEY: u32 = 2000;

/// The ordered group makes a dead letter of each message of this key, and handles it once it is redriven.
pub(super) const DOOMED_KEY: u32 = 3000;

/// One message in this many fails its first attempt.
const FAILING: u64 = 50;

/// The message that aborts a member in a process of its own.
pub(super) const POISON: Id = Id { key: u32::MAX - 1, number: 0 };

pub(super) const CRASH_LIMIT: u32 = 2;

/// The ordered group retries in place, and the unordered one by a schedule.
const BACKOFF: Duration = Duration::from_millis(200);
const SCHEDULED_WAIT: Duration = Duration::from_secs(1);

/// All that a member of the two groups needs to know, in a form that can be passed to another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// The text of its `mq.toml`.
    pub config: String,
    pub(super) number: u32,
    pub(super) seed: u64,
    pub(super) journal: PathBuf,
    pub(super) dies_of_poison: bool,
}

impl Member {
    /// Joins both groups.
    pub async fn join(&self, mq: &Mq) -> [Subscription; 2] {
        [self.subscribe(mq, Group::Ordered).await, self.subscribe(mq, Group::Unordered).await]
    }

    pub(super) async fn subscribe(&self, mq: &Mq, group: Group) -> Subscription {
        let member = self.number;
        let seed = self.seed;
        let journal = Arc::new(Writer::open(&self.journal));
        let dead_letters = Mutex::new(HashSet::new());
        let dies_of_poison = self.dies_of_poison;
        let subscribe = mq.subscribe(TOPIC, group.name()).concurrency(8);
        let subscribe = match group {
            Group::Ordered => subscribe.ordered(true).retry(RetryPolicy::attempts(2).backoff(BACKOFF)),
            Group::Unordered => {
                subscribe.retry(RetryPolicy::schedule([SCHEDULED_WAIT])).crash_limit(CRASH_LIMIT)
            }
        };
        let started = subscribe.start_json(move |id: Id, delivery| {
            if id == POISON && dies_of_poison {
                std::process::abort();
            }
            let is_doomed = id.key == DOOMED_KEY && group == Group::Ordered && dead_letters.lock().insert(id);
            let succeeded = !is_doomed && (delivery.attempt() > 1 || !fails_once(seed, id));
            let journal = journal.clone();
            async move {
                if id.key == SLOW_KEY && group == Group::Unordered {
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
                journal.append(&Attempt { id, group, member, at_ms: now_ms(), succeeded });
                match (succeeded, is_doomed) {
                    (true, _) => Ok(()),
                    (false, false) => Err(HandlerError::new("a planned failure")),
                    (false, true) => Err(HandlerError::permanent("a planned failure")),
                }
            }
        });
        started.await.expect("a member can join")
    }
}

fn fails_once(seed: u64, id: Id) -> bool {
    let mut hasher = DefaultHasher::new();
    (seed, id).hash(&mut hasher);
    id.key < FIRST_PROBE_KEY && hasher.finish().is_multiple_of(FAILING)
}
