//! Which messages have arrived.

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::process::Stopwatch;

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
    /// Who gets a stopwatch that starts at which count.
    watcher: Option<(u64, oneshot::Sender<Stopwatch>)>,
}

impl Tally {
    /// A repeat is allowed, and is not counted.
    pub fn add(&self, id: u64) {
        let (word, bit) = ((id / 64) as usize, 1 << (id % 64));
        let state = &mut *self.state.lock();
        if state.seen.len() <= word {
            state.seen.resize(word + 1, 0);
        }
        if state.seen[word] & bit == 0 {
            state.seen[word] |= bit;
            state.count += 1;
            state.highest = state.highest.max(id);
            if let Some((_, watcher)) = state.watcher.take_if(|(count, _)| *count == state.count) {
                _ = watcher.send(Stopwatch::start());
            }
            if state.count == state.awaited {
                self.reached.notify_one();
            }
        }
    }

    /// Starts a stopwatch in the handler that brings the count to this. A task that waited for it would start late.
    pub fn start_watch_at(&self, count: u64) -> oneshot::Receiver<Stopwatch> {
        let (watcher, watch) = oneshot::channel();
        self.state.lock().watcher = Some((count, watcher));
        watch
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

    /// Waits for exactly the ids below `sent`.
    pub async fn complete(&self, sent: u64) -> Result<()> {
        self.reach(sent).await;
        let state = self.state.lock();
        ensure!(state.highest < sent, "message {} arrived, and only {sent} were sent", state.highest);
        Ok(())
    }
}
