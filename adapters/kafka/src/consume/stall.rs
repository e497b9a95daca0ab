//! Whether a member is stuck outside its group, or cannot commit. The threads that meet that note it here.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long either may last before it is a stall.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Stalls {
    /// An ordinary rebalance can last this long, as the broker waits for a member that has died.
    session_timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Since when the member waits for an assignment.
    unassigned_since: Option<Instant>,
    /// Whether that is because its own handlers still run.
    is_draining: bool,
    /// When the first commit began that no later one has made good.
    uncommitted_since: Option<Instant>,
    commit_failure: Option<String>,
}

impl Stalls {
    pub(super) fn new(session_timeout: Duration) -> Self {
        Self { session_timeout, state: Mutex::default() }
    }

    pub(super) fn begin_rebalance(&self) {
        self.state.lock().unassigned_since.get_or_insert_with(Instant::now);
    }

    pub(super) fn set_draining(&self, is_draining: bool) {
        self.state.lock().is_draining = is_draining;
    }

    pub(super) fn end_rebalance(&self) {
        self.state.lock().unassigned_since = None;
    }

    pub(super) fn begin_commit(&self) {
        self.state.lock().uncommitted_since.get_or_insert_with(Instant::now);
    }

    pub(super) fn fail_commit(&self, why: impl ToString) {
        self.state.lock().commit_failure = Some(why.to_string());
    }

    /// Nothing is left to commit.
    pub(super) fn end_commit(&self) {
        let mut state = self.state.lock();
        state.uncommitted_since = None;
        state.commit_failure = None;
    }

    /// The cause of a stall, with what to change.
    pub(super) fn cause(&self, now: Instant) -> Option<String> {
        let state = self.state.lock();
        let has_lasted = |since: Option<Instant>, limit| since.is_some_and(|since| now > since + limit);
        if has_lasted(state.uncommitted_since, PATIENCE) {
            let why = state.commit_failure.as_deref().unwrap_or("it gives no answer");
            return Some(format!(
                "Kafka does not store this member's position: {why}; check the broker, and this user's right to \
                 read the group"
            ));
        }
        if !has_lasted(state.unassigned_since, self.session_timeout + PATIENCE) {
            return None;
        }
        let cause = if state.is_draining {
            "the Kafka group cannot rebalance until this member's running handlers end; make them shorter, or set \
             `handler_timeout`"
        } else {
            "this member is waiting for its Kafka group to rebalance; look for a member whose handler is still \
             running, and check that the broker is reachable"
        };
        Some(cause.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause_after(stalls: &Stalls, seconds: u64) -> Option<String> {
        stalls.cause(Instant::now() + Duration::from_secs(seconds))
    }

    #[test]
    fn a_rebalance_is_a_stall_only_well_beyond_the_session_timeout() {
        let stalls = Stalls::new(Duration::from_secs(600));
        stalls.begin_rebalance();
        assert_eq!(cause_after(&stalls, 500), None);
        assert!(cause_after(&stalls, 611).unwrap().contains("waiting for its Kafka group"));
        stalls.set_draining(true);
        assert!(cause_after(&stalls, 611).unwrap().contains("`handler_timeout`"));
        stalls.end_rebalance();
        assert_eq!(cause_after(&stalls, 611), None);
    }

    #[test]
    fn commits_stall_when_they_hang_or_fail_and_until_one_succeeds() {
        let stalls = Stalls::new(Duration::from_secs(600));
        stalls.begin_commit();
        assert!(cause_after(&stalls, 11).unwrap().contains("no answer"));
        stalls.fail_commit("refused");
        assert!(cause_after(&stalls, 11).unwrap().contains("refused"));
        stalls.end_commit();
        assert_eq!(cause_after(&stalls, 11), None);
    }
}
