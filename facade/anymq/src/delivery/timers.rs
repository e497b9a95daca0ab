//! The task that ends delays and backoffs. It also notices when they stall the subscription, and when a message has waited so
//! long that the broker is about to take it back.

use std::{convert::Infallible, time::Duration};

use tokio::time::Instant;

use super::{dispatcher::Snapshot, member::Member};
use crate::{consumer::Refresh, stall::Stall};

/// A prefetch that is full of waits for less than this is no stall yet.
const STALL_AFTER: Duration = Duration::from_secs(5);

/// A stall is over once the prefetch has not been seen so for this long. A retry that runs for a moment does not end it.
const RECOVERED_AFTER: Duration = Duration::from_secs(2);

const HOLD_CHECK: Duration = Duration::from_secs(1);

/// The prefetch is looked at before the timers fire, since a retry that has just been readied would hide the wait before it.
pub(super) async fn run(member: &Member) -> Infallible {
    let mut full = None;
    let mut held_up = None;
    let mut hold_checked_at = Instant::now();
    loop {
        let now = Instant::now();
        let snapshot = member.dispatcher.snapshot();
        full = look_at_prefetch(member, snapshot, full, now);
        held_up = look_at_refresh(member, snapshot, held_up, now);
        if now >= hold_checked_at + HOLD_CHECK {
            hold_checked_at = now;
            refresh_if_held_too_long(member, now);
        }
        let mut next = member.dispatcher.fire_timers();
        if full.is_some() || held_up.is_some() {
            // Even without a timer, it takes another look to end the stall.
            next = next.or(Some(now + RECOVERED_AFTER));
        }
        member.dispatcher.wait_for_timer(next).await;
    }
}

/// A time in which the prefetch was full of waits, and no retry succeeded.
struct Full {
    since: Instant,
    last_seen: Instant,
    recovered: u64,
    stall: Option<Stall>,
}

fn look_at_prefetch(member: &Member, snapshot: Snapshot, full: Option<Full>, now: Instant) -> Option<Full> {
    let recovered = member.counters.recovered();
    let full = full.filter(|full| full.recovered == recovered);
    if !snapshot.is_full_of_waits || snapshot.is_paused {
        return full.filter(|full| now < full.last_seen + RECOVERED_AFTER);
    }
    let mut full = full.unwrap_or(Full { since: now, last_seen: now, recovered, stall: None });
    full.last_seen = now;
    if full.stall.is_none() && now >= full.since + STALL_AFTER {
        let cause = format!(
            "all {} messages of its prefetch wait for a retry or their time, or behind one of their key that does; \
             find why they fail, raise the prefetch, or have the broker hold the waits with a retry schedule",
            snapshot.held
        );
        full.stall = Some(member.cx.stalls.begin(&member.spec, cause));
    }
    Some(full)
}

fn look_at_refresh(member: &Member, snapshot: Snapshot, stall: Option<Stall>, now: Instant) -> Option<Stall> {
    snapshot.held_up_since.filter(|&since| now >= since + 2 * STALL_AFTER && !snapshot.is_paused)?;
    let cause = "it must give its prefetched messages back, and starts nothing until its running handlers end; make them \
                 shorter, or set `handler_timeout`";
    Some(stall.unwrap_or_else(|| member.cx.stalls.begin(&member.spec, cause.into())))
}

/// A broker that limits how long a message is held ends the whole consumer over one, with the attempts that are running. Giving
/// the messages back in time starts that clock again.
fn refresh_if_held_too_long(member: &Member, now: Instant) {
    if let Some(max_hold) = member.cx.connection.capabilities.max_hold()
        && member.spec.group().is_some()
        && let Some(since) = member.dispatcher.update(|scheduler| scheduler.longest_waiting())
        && now.duration_since(since) > max_hold / 2
    {
        member.dispatcher.request_refresh(Refresh::Needed);
    }
}
