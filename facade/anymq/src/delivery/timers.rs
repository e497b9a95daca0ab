//! The task that ends delays and backoffs. It also notices when they fill the prefetch, and so stall the subscription.

use std::{convert::Infallible, time::Duration};

use tokio::time::Instant;

use super::member::Member;
use crate::stall::Stall;

/// A prefetch that is full of waits for less than this is no stall yet.
const STALL_AFTER: Duration = Duration::from_secs(5);

/// A stall is over once the prefetch has not been seen so for this long. A retry that runs for a moment does not end it.
const RECOVERED_AFTER: Duration = Duration::from_secs(2);

/// The prefetch is looked at before the timers fire, since a retry that has just been readied would hide the wait before it.
pub(super) async fn run(member: &Member) -> Infallible {
    let mut full: Option<Full> = None;
    loop {
        let now = Instant::now();
        let snapshot = member.dispatcher.snapshot();
        if snapshot.is_full_of_waits && !snapshot.is_paused {
            let full = full.get_or_insert(Full { since: now, last_seen: now, stall: None });
            full.last_seen = now;
            if now >= full.since + STALL_AFTER {
                full.stall.get_or_insert_with(|| full_prefetch(member));
            }
        } else if full.as_ref().is_some_and(|full| now >= full.last_seen + RECOVERED_AFTER) {
            full = None;
        }
        let mut next = member.dispatcher.fire_timers();
        if full.is_some() {
            // Even without a timer, it takes another look to end the stall.
            next = next.or(Some(now + RECOVERED_AFTER));
        }
        member.dispatcher.wait_for_timer(next).await;
    }
}

/// A time in which the prefetch was full of waits.
struct Full {
    since: Instant,
    last_seen: Instant,
    stall: Option<Stall>,
}

fn full_prefetch(member: &Member) -> Stall {
    let cause = format!(
        "all {} messages of its prefetch wait for a retry or their time, or behind one of their key that does; \
         find why they fail, or raise the prefetch",
        member.spec.prefetch()
    );
    member.cx.stalls.begin(&member.spec, cause)
}
