//! The scheduler against a model: a flat list of messages, from which the rules derive anew what may run.

use std::cmp::Reverse;

use anymq_core::{Lease, QueueMessage};
use proptest::{collection::vec, option, prelude::*, sample::Index};

use super::*;
use crate::consumer::AckHandle;

#[derive(Clone, Debug)]
enum Step {
    Add {
        key: Option<u8>,
        priority: u8,
        due_in: Option<u64>,
    },
    Take {
        batch_size: usize,
    },
    Finish {
        batch: Index,
        counts: bool,
    },
    Defer {
        batch: Index,
        wait: u64,
    },
    Advance {
        seconds: u64,
    },
    /// The broker takes back all that it has delivered so far.
    Revoke,
}

fn step() -> impl Strategy<Value = Step> {
    let due_in = option::weighted(0.2, prop_oneof![9 => 1..8u64, 1 => Just(601)]);
    prop_oneof![
        12 => (option::weighted(0.8, 0..3u8), 0..3u8, due_in)
            .prop_map(|(key, priority, due_in)| Step::Add { key, priority, due_in }),
        12 => prop_oneof![Just(1), 2..6usize].prop_map(|batch_size| Step::Take { batch_size }),
        8 => (any::<Index>(), any::<bool>()).prop_map(|(batch, counts)| Step::Finish { batch, counts }),
        4 => (any::<Index>(), 0..8u64).prop_map(|(batch, wait)| Step::Defer { batch, wait }),
        4 => (0..5u64).prop_map(|seconds| Step::Advance { seconds }),
        1 => Just(Step::Revoke),
    ]
}

#[derive(Debug, Default)]
struct Entry {
    /// Set only if the message must keep its key's order.
    key: Option<u8>,
    priority: u8,
    sleeps_until: Option<Instant>,
    is_revoked: bool,
    was_taken: bool,
    is_running: bool,
    is_finished: bool,
}

/// A message's id is its index.
struct Model {
    entries: Vec<Entry>,
    budget: Option<usize>,
}

impl Model {
    /// The unfinished messages that must be finished before this one.
    fn ahead_of(&self, id: usize) -> Vec<usize> {
        let key = self.entries[id].key;
        (0..id)
            .filter(|&earlier| {
                key.is_some() && self.entries[earlier].key == key && !self.entries[earlier].is_finished
            })
            .collect()
    }

    /// What may be taken, or added to `batch`.
    fn eligible(&self, batch: &[usize]) -> Vec<usize> {
        let is_eligible = |&id: &usize| {
            let entry = &self.entries[id];
            let is_idle = !entry.is_finished && !entry.is_running && entry.sleeps_until.is_none();
            let is_admissible = if entry.was_taken { batch.is_empty() } else { self.budget != Some(0) };
            is_idle && is_admissible && self.ahead_of(id).iter().all(|earlier| batch.contains(earlier))
        };
        (0..self.entries.len()).filter(is_eligible).collect()
    }

    /// What a lone `take` may give: any retry, or else the first of the most urgent.
    fn next(&self) -> Vec<usize> {
        let (retries, fresh): (Vec<_>, Vec<_>) =
            self.eligible(&[]).into_iter().partition(|&id| self.entries[id].was_taken);
        if !retries.is_empty() {
            return retries;
        }
        Vec::from_iter(fresh.into_iter().max_by_key(|&id| (self.entries[id].priority, Reverse(id))))
    }

    fn start(&mut self, id: usize) {
        if !self.entries[id].was_taken {
            self.budget = self.budget.map(|budget| budget - 1);
        }
        self.entries[id].was_taken = true;
        self.entries[id].is_running = true;
    }

    fn count(&self, wanted: impl Fn(&Entry) -> bool) -> usize {
        self.entries.iter().filter(|entry| wanted(entry)).count()
    }
}

/// Applies each step to the scheduler and to the model.
struct Both {
    scheduler: Scheduler,
    model: Model,
    ordered: bool,
    by_priority: bool,
    lease: Lease,
    running: Vec<Vec<Job>>,
}

fn id_of(job: &Job) -> usize {
    job.message.message_id().parse().unwrap()
}

impl Both {
    async fn apply(&mut self, step: Step) {
        match step {
            Step::Add { key, priority, due_in } => self.add(key, priority, due_in.map(Duration::from_secs)),
            Step::Take { batch_size } => self.take(batch_size),
            Step::Finish { .. } | Step::Defer { .. } if self.running.is_empty() => {}
            Step::Finish { batch, counts } => self.finish(batch.index(self.running.len()), counts),
            Step::Defer { batch, wait } => {
                self.defer(batch.index(self.running.len()), Duration::from_secs(wait))
            }
            Step::Advance { seconds } => self.advance(Duration::from_secs(seconds)).await,
            Step::Revoke => {
                std::mem::take(&mut self.lease).revoke();
                for entry in &mut self.model.entries {
                    entry.is_revoked = true;
                }
            }
        }
        self.compare();
    }

    fn add(&mut self, key: Option<u8>, priority: u8, due_in: Option<Duration>) {
        let id = self.model.entries.len();
        let mut message = QueueMessage::default().with_message_id(id.to_string()).with_priority(priority);
        if let Some(key) = key {
            message = message.with_key(key.to_string());
        }
        self.scheduler
            .add(Job::new(message, AckHandle::borrowed(&self.lease, || ()), 0, Instant::now()), due_in);
        self.model.entries.push(Entry {
            key: key.filter(|_| self.ordered && due_in.is_none()),
            priority: if self.by_priority && !self.ordered { priority } else { 0 },
            sleeps_until: due_in.filter(|due_in| due_in.as_secs() <= 600).map(after),
            ..Entry::default()
        });
    }

    fn take(&mut self, batch_size: usize) {
        let allowed = self.model.next();
        let Some(first) = self.scheduler.take() else { return assert_eq!(allowed, [0_usize; 0]) };
        assert!(allowed.contains(&id_of(&first)), "took {}, and not one of {allowed:?}", id_of(&first));
        // As in the workers, a retry is a batch of its own.
        let size = if self.model.entries[id_of(&first)].was_taken { 1 } else { batch_size };
        let mut batch = vec![first];
        self.scheduler.fill(&mut batch, size);

        let ids: Vec<_> = batch.iter().map(id_of).collect();
        for (index, &id) in ids.iter().enumerate() {
            assert!(self.model.eligible(&ids[..index]).contains(&id), "{id} must not be in {ids:?}");
            self.model.start(id);
        }
        let left_out = self.model.eligible(&ids);
        assert!(ids.len() == size || (ids.len() < size && left_out.is_empty()), "{ids:?} lacks {left_out:?}");
        self.running.push(batch);
    }

    fn finish(&mut self, batch: usize, counts: bool) {
        for job in self.running.swap_remove(batch) {
            let entry = &mut self.model.entries[id_of(&job)];
            entry.is_running = false;
            entry.is_finished = true;
            self.model.budget = self.model.budget.map(|budget| budget + usize::from(!counts));
            self.scheduler.finish(job.state, counts);
        }
    }

    fn defer(&mut self, batch: usize, wait: Duration) {
        for job in self.running.swap_remove(batch).into_iter().rev() {
            let id = id_of(&job);
            self.model.entries[id].is_running = false;
            if self.model.ahead_of(id).is_empty() {
                self.model.entries[id].sleeps_until = Some(after(wait));
            }
            self.scheduler.defer(job, after(wait));
        }
    }

    async fn advance(&mut self, time: Duration) {
        tokio::time::advance(time).await;
        self.scheduler.fire_timers(Instant::now());
        for entry in &mut self.model.entries {
            let is_revoked = entry.is_revoked;
            entry.sleeps_until.take_if(|until| is_revoked || *until <= Instant::now());
        }
    }

    fn compare(&self) {
        let Self { scheduler, model, .. } = self;
        assert_eq!(scheduler.held(), model.count(|entry| !entry.is_finished));
        assert_eq!(scheduler.running(), model.count(|entry| entry.is_running));
        assert_eq!(scheduler.has_ready(), !model.next().is_empty());
        assert_eq!(scheduler.next_timer(), model.entries.iter().filter_map(|entry| entry.sleeps_until).min());
        let unfinished = model.count(|entry| entry.was_taken && !entry.is_finished);
        assert_eq!(scheduler.is_done(), model.budget == Some(0) && unfinished == 0);
    }

    /// Finishes all that can be finished.
    async fn run_out(&mut self) {
        self.advance(MAX_EARLINESS).await;
        while !self.running.is_empty() || self.scheduler.has_ready() {
            self.take(1);
            self.finish(0, true);
            self.compare();
        }
    }
}

proptest! {
    #![proptest_config(anymq_core::arbitrary::config())]

    #[test]
    fn it_gives_what_the_rules_allow_and_withholds_nothing(
        ordered in prop::bool::weighted(0.7),
        by_priority in any::<bool>(),
        limit in option::weighted(0.3, 0..12usize),
        steps in vec(step(), 0..120),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let mut both = Both {
            scheduler: Scheduler::new(ordered, by_priority, limit),
            model: Model { entries: Vec::new(), budget: limit },
            ordered,
            by_priority,
            lease: Lease::new(),
            running: Vec::new(),
        };
        runtime.block_on(async {
            for step in steps {
                both.apply(step).await;
            }
            both.run_out().await;
        });
        let is_empty = both.scheduler.held() == 0 && both.scheduler.keys.is_empty();
        prop_assert!(is_empty || both.scheduler.is_done());
    }
}
