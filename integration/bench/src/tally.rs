//! Which messages have arrived.

use std::time::Instant;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Tally {
    state: Mutex<State>,
    reached: Notify,
}

#[derive(Default)]
struct State {
    /// A bit for each id.
    seen: Vec<u64>,
    count: u64,
    highest: u64,
    awaited: u64,
    first: Option<Instant>,
}

impl Tally {
    /// A repeat is allowed, and is not counted.
    pub fn add(&self, id: u64) {
        let (word, bit) = ((id / 64) as usize, 1 << (id % 64));
        let state = &mut *self.state.lock();
        state.first.get_or_insert_with(Instant::now);
        if state.seen.len() <= word {
            state.seen.resize(word + 1, 0);
        }
        if state.seen[word] & bit == 0 {
            state.seen[word] |= bit;
            state.count += 1;
            state.highest = state.highest.max(id);
            if state.count == state.awaited {
                self.reached.notify_one();
            }
        }
    }

    /// Waits until at least this many have arrived, and says how many have. Only one task may wait.
    pub async fn reach(&self, count: u64) -> u64 {
        loop {
            {
                let mut state = self.state.lock();
                if state.count >= count {
                    return state.count;
                }
                state.awaited = count;
            }
            self.reached.notified().await;
        }
    }

    /// Waits for exactly the ids below `sent`, and says when the first arrived.
    pub async fn complete(&self, sent: u64) -> Result<Instant> {
        self.reach(sent).await;
        let state = self.state.lock();
        ensure!(state.highest < sent, "message {} arrived, and only {sent} were sent", state.highest);
        Ok(state.first.expect("the highest has arrived"))
    }
}
