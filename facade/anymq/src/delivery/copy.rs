//! Writing a dead letter or a scheduled retry. Its original is acked only once the broker has confirmed the copy.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, QueueMessage, Topic};

use super::member::Member;
use crate::{consumer::AckHandle, publish::WhenFull, stall::Stall, time::backoff_up_to};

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
        // The first try is made even for a recalled message: the hand-over waits for it, and then repeats nothing.
        while !original.lease().is_revoked() {
            let message = self.message.clone();
            match publisher
                .send_one(&self.topic, message, publisher.default_timeout(), WhenFull::Exceed)
                .await
            {
                Ok(()) => return true,
                Err(error) => {
                    let id = self.message.message_id();
                    tracing::debug!(source = %member.spec, id, %error, "cannot write {}", self.what);
                    stall.get_or_insert_with(|| self.shared_stall(member, &error));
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
