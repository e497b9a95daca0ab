//! Handlers and messages that many cases use.

use std::{collections::BTreeSet, fmt::Debug, ops::Range, time::Duration};

use anymq::{
    Delivery, Error, ErrorKind, HandlerResult, Mq, QueueMessage, RetryPolicy, Subscribe, Subscription,
};
use futures::future::{Ready, ready};

use crate::seen::{Seen, eventually};

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const HOUR: Duration = Duration::from_secs(3600);

/// Retries without waiting to speak of.
pub(super) fn brisk(attempts: u32) -> RetryPolicy {
    RetryPolicy::attempts(attempts).backoff(Duration::from_millis(5)).multiplier(1.0)
}

/// A second attempt that no case waits for.
pub(super) fn sluggish() -> RetryPolicy {
    RetryPolicy::attempts(2).backoff(600 * SECOND)
}

/// A message whose id is its payload. All have one key, so they keep their order on a partitioned broker.
pub(super) fn named(name: impl ToString) -> QueueMessage {
    keyed("key", name)
}

pub(super) fn keyed(key: impl AsRef<str>, name: impl ToString) -> QueueMessage {
    unkeyed(name).with_key(key)
}

pub(super) fn unkeyed(name: impl ToString) -> QueueMessage {
    QueueMessage::text(name.to_string()).with_message_id(name.to_string())
}

pub(super) fn names(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub(super) fn id(delivery: &Delivery) -> String {
    delivery.message().message_id().into()
}

pub(super) fn ids(messages: &[QueueMessage]) -> Vec<&str> {
    messages.iter().map(QueueMessage::message_id).collect()
}

pub(super) fn set<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    items.into_iter().collect()
}

pub(super) async fn send(
    mq: &Mq,
    topic: &str,
    messages: impl IntoIterator<Item = QueueMessage>,
) -> Vec<QueueMessage> {
    let receipts = mq.publish_all(topic, messages).await;
    receipts.into_iter().map(|receipt| receipt.unwrap().message().clone()).collect()
}

/// A handler that notes something of each delivery, and acks it.
pub(super) fn noting<T: Clone + Debug>(
    seen: &Seen<T>,
    note: fn(&Delivery) -> T,
) -> impl Fn(Delivery) -> Ready<HandlerResult> + use<T> {
    let seen = seen.clone();
    move |delivery| {
        seen.push(note(&delivery));
        ready(Ok(()))
    }
}

/// Starts a subscription that notes ids.
pub(super) async fn listen(subscribe: Subscribe) -> (Subscription, Seen<String>) {
    let seen = Seen::default();
    (subscribe.start(noting(&seen, id)).await.unwrap(), seen)
}

/// The next messages of a subscription, which is closed afterwards.
pub(super) async fn take(subscribe: Subscribe, count: usize) -> Vec<QueueMessage> {
    let seen = Seen::default();
    let subscription =
        subscribe.limit(count).start(noting(&seen, |delivery| delivery.message().clone())).await.unwrap();
    seen.at_least(count).await;
    subscription.closed().await.unwrap();
    seen.now()
}

/// Waits until all these ids are among those seen, in any order and any number of times.
pub(super) async fn all_of(seen: &Seen<String>, wanted: &[String]) {
    let mut missing = set(wanted.iter().cloned());
    let mut checked = 0;
    let nothing_missing = |ids: &[String]| {
        ids[std::mem::replace(&mut checked, ids.len())..].iter().for_each(|id| _ = missing.remove(id));
        missing.is_empty()
    };
    seen.until(&format!("all of {} ids", wanted.len()), nothing_missing).await;
}

/// The dead letters of the group `g`, once there are that many.
pub(super) async fn dead_letters(mq: &Mq, topic: &str, count: usize) -> Vec<QueueMessage> {
    let counted = || async { mq.status(topic, "g").await.unwrap().dead_letters() >= count as u64 };
    eventually(&format!("{count} dead letters"), counted).await;
    mq.dead_letters(topic, "g").list().await.unwrap()
}

/// Waits until the group `g` has this backlog.
pub(super) async fn backlog(mq: &Mq, topic: &str, count: u64) {
    let counted = || async { mq.status(topic, "g").await.unwrap().backlog() == count };
    eventually(&format!("a backlog of {count}"), counted).await;
}

/// Waits until the health check fails with a stall that has this cause.
pub(super) async fn stall(mq: &Mq, cause: &str) {
    let names_it = |error: Error| error.message().contains("is stalled") && error.message().contains(cause);
    eventually(&format!("a stall by {cause:?}"), || async { mq.health().await.is_err_and(names_it) }).await;
}

/// The error of something that must fail with this kind, and say this.
#[track_caller]
pub(super) fn refused<T: Debug>(outcome: Result<T, Error>, kind: ErrorKind, saying: &str) -> Error {
    let error = outcome.expect_err("this must fail");
    assert!(
        error.kind() == kind && error.message().contains(saying),
        "wanted {kind:?} with {saying:?}, got {error:?}"
    );
    error
}

/// Notes its name when it is dropped, as a cancelled handler's variables are.
pub(super) struct OnDrop(pub(super) Seen<String>, pub(super) String);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.push(self.1.clone());
    }
}
