//! Writing a dead letter or a scheduled retry. Its original is acked only once the broker has confirmed the copy.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, QueueMessage, Topic};
use tokio::time::Instant;

use super::member::Member;
use crate::{consumer::AckHandle, publish::WhenFull, stall::Stall, time::backoff_up_to};

/// The pause after a copy that was stored in part, since each further try is one more copy. It doubles each time.
const FIRST_PARTIAL_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PARTIAL_PAUSE: Duration = Duration::from_secs(30 * 60);

pub(super) struct Copy {
    /// What it is, with its article.
    pub(super) what: &'static str,
    pub(super) topic: Topic,
    pub(super) message: QueueMessage,
}

impl Copy {
    /// Tries until it is confirmed, the broker wants the original back, or the subscription stops. Says whether it was
    /// confirmed.
    pub(super) async fn write(&self, member: &Member, original: &AckHandle) -> bool {
        let publisher = &member.cx.publisher;
        let mut backoff = backoff_up_to(Duration::from_secs(5));
        let mut stall = None;
        let (mut next_try, mut partial_pause) = (Instant::now(), FIRST_PARTIAL_PAUSE);
        // The first try is made even for a recalled message: the hand-over waits for it, and then repeats nothing.
        while !original.lease().is_revoked() {
            if Instant::now() >= next_try {
                let timeout = publisher.default_timeout();
                let Err(error) =
                    publisher.send_one(&self.topic, &self.message, timeout, WhenFull::Exceed).await
                else {
                    return true;
                };
                let id = self.message.message_id();
                tracing::debug!(source = %member.spec, id, %error, "cannot write {}", self.what);
                stall.get_or_insert_with(|| self.shared_stall(member, &error));
                if error.is_stored_in_part() {
                    next_try = Instant::now() + partial_pause;
                    partial_pause = LONGEST_PARTIAL_PAUSE.min(2 * partial_pause);
                }
            }
            if member.dispatcher.stop.run_until_cancelled(backoff.wait()).await.is_none()
                || original.is_recalled()
            {
                break;
            }
        }
        false
    }

    /// The member's one stall for all copies that cannot be written. It ends with the last of them.
    fn shared_stall(&self, member: &Member, error: &Error) -> Arc<Stall> {
        let mut shared = member.copy_stall.lock();
        if let Some(stall) = shared.upgrade() {
            return stall;
        }
        let cause = format!("{} cannot be written, so its original stays unacked: {error}", self.what);
        let stall = Arc::new(member.cx.stalls.begin(&member.spec, cause));
        *shared = Arc::downgrade(&stall);
        stall
    }
}
