//! What happened in a run, and the checker.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    journal::Attempt,
    member::DOOMED_KEY,
    names::{Group, Id},
};

/// How late an operation may end. A busy machine is late with timers, too.
const GRACE: Duration = Duration::from_secs(5);

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// A group never handled a confirmed message.
    Lost(Id),
    /// The ordered group first handled a confirmed message after a later one of its key.
    Reordered(Id),
    /// A delayed message was attempted before its time.
    Early(Id),
    /// A message was delivered that nobody had published.
    Invented(Id),
    /// The call with this argument got another's reply.
    WrongReply(u64),
    /// An operation of this kind did not end by its deadline.
    Overdue(&'static str),
    /// A publish with the default timeout failed while the nodes were restarted in turn.
    FailedInRollingRestart,
    /// Something stayed in use.
    Leak(String),
}

/// What the checker found.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// Publishes that succeeded.
    pub confirmed: usize,
    /// Publishes that failed. Their messages may or may not arrive.
    pub unconfirmed: usize,
    /// Successful handlings of a message after its first, summed over both groups.
    pub duplicates: usize,
    /// Calls that got a reply.
    pub answered: usize,
    /// Calls that failed.
    pub unanswered: usize,
    /// Empty if all is well.
    pub violations: Vec<Violation>,
}

impl Verdict {
    /// How many confirmed messages one group or both never handled.
    pub fn lost(&self) -> usize {
        self.violations.iter().filter(|violation| matches!(violation, Violation::Lost(_))).count()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { confirmed, unconfirmed, duplicates, answered, unanswered, violations } = self;
        let lost = self.lost();
        writeln!(
            f,
            "  messages: {confirmed} confirmed, {lost} lost, {duplicates} duplicates, {unconfirmed} unconfirmed"
        )?;
        writeln!(f, "  calls: {answered} answered, {unanswered} failed")?;
        write!(f, "  violations: {}", violations.len())?;
        violations.iter().take(20).try_for_each(|violation| write!(f, "\n    {violation:?}"))
    }
}

#[derive(Debug, Default)]
struct Sent {
    confirmed: bool,
    due_ms: Option<u64>,
}

#[derive(Debug, Default)]
struct Events {
    sent: BTreeMap<Id, Sent>,
    /// In the order in which they happened, across all processes.
    attempts: Vec<Attempt>,
    handlings: HashMap<(Group, Id), usize>,
    /// When the latest call that was answered began.
    last_answered: Option<Instant>,
    /// What needs no look at the whole run.
    so_far: Verdict,
}

impl Events {
    fn is_handled(&self, id: Id) -> bool {
        Group::BOTH.iter().all(|&group| self.handlings.contains_key(&(group, id)))
    }

    fn missing(&self) -> impl Iterator<Item = Id> {
        self.sent.iter().filter(|(id, sent)| sent.confirmed && !self.is_handled(**id)).map(|(id, _)| *id)
    }
}

/// Every publish, attempt and call of a run.
#[derive(Debug, Default)]
pub struct History(Mutex<Events>);

impl History {
    /// Runs an operation that has a timeout of its own. One that outlasts it is a violation, and is given up.
    pub async fn timed<T>(
        &self,
        kind: &'static str,
        limit: Duration,
        operation: impl IntoFuture<Output = T>,
    ) -> Option<T> {
        let began = Instant::now();
        // The clock is read as well: no timer fires in an operation that blocks its thread.
        let outcome = timeout(limit + GRACE, operation).await.ok();
        if began.elapsed() >= limit + GRACE {
            self.violated(Violation::Overdue(kind));
        }
        outcome
    }

    /// Records the outcome of a call to a server that answers with its argument.
    pub fn called(&self, began: Instant, argument: u64, reply: Option<u64>) {
        let events = &mut *self.0.lock();
        match reply {
            None => events.so_far.unanswered += 1,
            Some(reply) if reply != argument => {
                events.so_far.violations.push(Violation::WrongReply(argument))
            }
            Some(_) => {
                events.so_far.answered += 1;
                events.last_answered = events.last_answered.max(Some(began));
            }
        }
    }

    pub(super) fn sending(&self, id: Id, due_ms: Option<u64>) {
        self.0.lock().sent.insert(id, Sent { confirmed: false, due_ms });
    }

    pub(super) fn confirm(&self, id: Id) {
        let events = &mut *self.0.lock();
        events.sent.get_mut(&id).expect("it was sent").confirmed = true;
        events.so_far.confirmed += 1;
    }

    pub(super) fn attempted(&self, attempt: Attempt) {
        let events = &mut *self.0.lock();
        if attempt.succeeded {
            *events.handlings.entry((attempt.group, attempt.id)).or_default() += 1;
        }
        events.attempts.push(attempt);
    }

    pub(super) fn violated(&self, violation: Violation) {
        self.0.lock().so_far.violations.push(violation);
    }

    pub(super) fn confirmed(&self) -> usize {
        self.0.lock().so_far.confirmed
    }

    pub(super) fn is_handled(&self, id: Id) -> bool {
        self.0.lock().is_handled(id)
    }

    /// Whether this group has handled a message that had failed in it.
    pub(super) fn has_retried(&self, group: Group) -> bool {
        let events = self.0.lock();
        let mut failures =
            events.attempts.iter().filter(|attempt| attempt.group == group && !attempt.succeeded);
        failures.any(|failure| events.handlings.contains_key(&(group, failure.id)))
    }

    pub(super) fn is_complete(&self) -> bool {
        self.0.lock().missing().next().is_none()
    }

    pub(super) fn answered_since(&self, since: Instant) -> bool {
        self.0.lock().last_answered >= Some(since)
    }

    /// Whether one of the attempts since `since_ms` is as wanted.
    pub(super) fn has_attempt(&self, since_ms: u64, wanted: impl Fn(&Attempt) -> bool) -> bool {
        self.0.lock().attempts.iter().rev().take_while(|attempt| attempt.at_ms >= since_ms).any(wanted)
    }

    /// Checks all that has been recorded.
    pub fn check(&self) -> Verdict {
        let events = &*self.0.lock();
        let mut verdict = events.so_far.clone();
        verdict.unconfirmed = events.sent.len() - verdict.confirmed;
        verdict.duplicates = events.handlings.values().map(|count| count - 1).sum();
        verdict.violations.extend(events.missing().map(Violation::Lost));

        let mut seen = HashSet::new();
        let mut newest = HashMap::new();
        for &Attempt { id, group, at_ms, succeeded, .. } in &events.attempts {
            let Some(sent) = events.sent.get(&id) else {
                verdict.violations.push(Violation::Invented(id));
                continue;
            };
            if sent.due_ms.is_some_and(|due_ms| at_ms < due_ms) {
                verdict.violations.push(Violation::Early(id));
            }
            // A publish that failed may be stored at any later time, so it has no place in the order.
            let is_ordered =
                group == Group::Ordered && sent.confirmed && sent.due_ms.is_none() && id.key != DOOMED_KEY;
            if is_ordered && succeeded && seen.insert(id) {
                let newest = newest.entry(id.key).or_insert(id.number);
                if id.number < *newest {
                    verdict.violations.push(Violation::Reordered(id));
                }
                *newest = id.number.max(*newest);
            }
        }
        verdict
    }
}
