//! The jobs that may be attempted for the first time, the highest rank first.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, VecDeque},
};

use super::job::Job;

/// Most jobs come in the order of their rank, and those need no heap.
#[derive(Default)]
pub(super) struct ReadyQueue {
    in_order: VecDeque<ByRank>,
    others: BinaryHeap<ByRank>,
}

impl ReadyQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.in_order.is_empty() && self.others.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    /// In no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Job> {
        self.in_order.iter().chain(&self.others).map(|ByRank(job)| job)
    }

    /// The job that [`pop`](Self::pop) would give.
    pub(super) fn peek(&self) -> Option<&Job> {
        self.others.peek().max(self.in_order.front()).map(|ByRank(job)| job)
    }

    pub(super) fn push(&mut self, job: Job) {
        let job = ByRank(job);
        if self.in_order.back().is_none_or(|last| job < *last) {
            self.in_order.push_back(job);
        } else {
            self.others.push(job);
        }
    }

    pub(super) fn pop(&mut self) -> Option<Job> {
        let first = if self.others.peek() > self.in_order.front() {
            self.others.pop()
        } else {
            self.in_order.pop_front()
        };
        first.map(|ByRank(job)| job)
    }
}

struct ByRank(Job);

impl Ord for ByRank {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.rank().cmp(&other.0.rank())
    }
}

impl PartialOrd for ByRank {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByRank {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByRank {}
