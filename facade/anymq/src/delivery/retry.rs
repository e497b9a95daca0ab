//! The decision after a failed attempt: whether the message is retried, and when.

use std::time::Duration;

use anymq_core::MAX_DELAY;

use super::member::Member;
use crate::handler::Verdict;

pub(super) enum Decision {
    /// Keep the message unacked, and attempt it again after this wait.
    Retry(Duration),
    /// Attempt it again at once, in a batch of its own, and do not count the attempt that has failed.
    RetryAlone,
    /// Have the broker bring it back after this wait.
    Schedule(Duration),
    /// Make it a dead letter.
    GiveUp,
    /// Give it back to the group, and stop the subscription.
    Release,
}

/// How a message was attempted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempted {
    Alone,
    InBatch,
}

/// `attempts` includes the one that has failed.
pub(super) fn decide(member: &Member, verdict: Verdict, attempts: u32, attempted: Attempted) -> Decision {
    // When a batch fails, the fault may be another message's. So in a group each gets an attempt alone, whatever the policy.
    let is_owed_an_attempt = attempted == Attempted::InBatch && member.spec.group().is_some();
    let may_retry = is_owed_an_attempt || attempts < member.retry.attempts;
    let is_scheduled = member.retry.is_scheduled();
    match verdict {
        Verdict::Release => Decision::Release,
        // The steps of a schedule are too long to spend one on another message's fault.
        _ if is_owed_an_attempt && is_scheduled => Decision::RetryAlone,
        Verdict::Permanent | Verdict::Undecodable if is_owed_an_attempt => Decision::Retry(Duration::ZERO),
        Verdict::Permanent | Verdict::Undecodable => Decision::GiveUp,
        _ if !may_retry => Decision::GiveUp,
        Verdict::Retry if is_scheduled => {
            Decision::Schedule(member.retry.wait_after(attempts).min(MAX_DELAY))
        }
        Verdict::Retry => Decision::Retry(member.retry.wait_after(attempts)),
        Verdict::RetryAfter(wait) if is_scheduled => Decision::Schedule(cut(member, wait, MAX_DELAY)),
        Verdict::RetryAfter(wait) => Decision::Retry(within_hold_limit(member, wait)),
    }
}

/// Cuts a handler's own wait so that all attempts fit into the time for which the broker lets a consumer hold a message.
/// A broker that took the message back would start the count of attempts again, for ever.
fn within_hold_limit(member: &Member, wait: Duration) -> Duration {
    let longest = match member.cx.connection.capabilities.max_hold() {
        Some(max_hold) => MAX_DELAY.min(max_hold / member.retry.attempts),
        None => MAX_DELAY,
    };
    cut(member, wait, longest)
}

fn cut(member: &Member, wait: Duration, longest: Duration) -> Duration {
    if wait > longest {
        tracing::warn!(source = %member.spec, ?wait, ?longest, "cut a `retry_after` to the longest wait that the broker allows");
    }
    wait.min(longest)
}
