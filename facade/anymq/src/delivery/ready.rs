//! The jobs that may be attempted for the first time, the highest rank first.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, VecDeque},
};

use super::schedule::Job;

/// Most jobs come in the order of their rank, and those need no heap.
#[derive(Default)]
pub(super) struct Ready {
    in_order: VecDeque<Job>,
    others: BinaryHeap<Job>,
}

impl Ready {
    pub(super) fn is_empty(&self) -> bool {
        self.in_order.is_empty() && self.others.is_empty()
    }

    pub(super) fn push(&mut self, job: Job) {
        if self.in_order.back().is_none_or(|last| job < *last) {
            self.in_order.push_back(job);
        } else {
            self.others.push(job);
        }
    }

    pub(super) fn pop(&mut self) -> Option<Job> {
        if self.others.peek() > self.in_order.front() { self.others.pop() } else { self.in_order.pop_front() }
    }
}

impl Ord for Job {
    fn cmp(&self, other: &Self) -> Ordering {
        self.ticket.rank.cmp(&other.ticket.rank)
    }
}

impl PartialOrd for Job {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        self.ticket.rank == other.ticket.rank
    }
}

impl Eq for Job {}
