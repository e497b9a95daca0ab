//! The consumers.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anymq::{HandlerError, Mq, RetryPolicy, Subscription};
use anymq_core::now_ms;
use serde::{Deserialize, Serialize};

use super::{
    journal::{Attempt, Writer},
    names::{Group, Id},
};

pub(super) const TOPIC: &str = "orders";

/// Keys from here on never fail, so that the time to recover has no backoff in it.
pub(super) const FIRST_PROBE_KEY: u32 = 1000;

/// One message in this many fails its first attempt.
const FAILING: u64 = 50;

const BACKOFF: Duration = Duration::from_millis(200);

/// All that a member of the two groups needs to know, in a form that can be passed to another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// The text of its `mq.toml`.
    pub config: String,
    pub(super) number: u32,
    pub(super) seed: u64,
    pub(super) journal: PathBuf,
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
        let subscribe = mq
            .subscribe(TOPIC, &format!("{group:?}").to_lowercase())
            .ordered(group == Group::Ordered)
            .concurrency(8)
            .retry(RetryPolicy::attempts(2).backoff(BACKOFF));
        let started = subscribe.start_json(move |id: Id, delivery| {
            let succeeded = delivery.attempt() > 1 || !fails_once(seed, id);
            journal.append(&Attempt { id, group, member, at_ms: now_ms(), succeeded });
            async move { if succeeded { Ok(()) } else { Err(HandlerError::new("a planned failure")) } }
        });
        started.await.expect("a member can join")
    }
}

fn fails_once(seed: u64, id: Id) -> bool {
    let mut hasher = DefaultHasher::new();
    (seed, id).hash(&mut hasher);
    id.key < FIRST_PROBE_KEY && hasher.finish().is_multiple_of(FAILING)
}
