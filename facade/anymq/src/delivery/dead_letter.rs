//! Writing a dead letter. Its original is acked only once the broker has confirmed it.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, QueueMessage, Topic};

use super::member::Member;
use crate::{consumer::AckHandle, publish::WhenFull, stall::Stall, telemetry::Event, time::backoff_up_to};

/// The `error_msg` of a message that was dead-lettered because it expired.
pub(crate) const EXPIRED: &str = "the message expired before it was handled";

/// The `error_msg` of one that came too early to be held.
pub(super) const PREMATURE: &str = "the message arrived over 10 minutes before it is due; check the clocks, that the \
                                    broker holds delayed messages, and that no other producer sets `anymq-deliver-at`";

/// Tries until the letter is confirmed, the broker takes the original back, or the subscription stops. Says whether it
/// was confirmed.
pub(super) async fn write(
    member: &Member,
    topic: &Topic,
    letter: &QueueMessage,
    original: &AckHandle,
) -> bool {
    let publisher = &member.cx.publisher;
    let id = letter.message_id();
    let mut backoff = backoff_up_to(Duration::from_secs(5));
    let mut stall = None;
    while !original.is_revoked() {
        match publisher.send_one(topic, letter.clone(), publisher.default_timeout(), WhenFull::Exceed).await {
            Ok(()) => {
                tracing::warn!(source = %member.spec, id, error = letter.error_msg(), "dead-lettered a message");
                member.count(Event::DeadLettered);
                return true;
            }
            Err(error) => {
                tracing::debug!(source = %member.spec, id, %error, "cannot write a dead letter");
                stall.get_or_insert_with(|| shared_stall(member, &error));
            }
        }
        if member.dispatcher.stop.run_until_cancelled(backoff.wait()).await.is_none() {
            break;
        }
    }
    false
}

/// The member's one stall for all dead letters that cannot be written. It ends with the last of them.
fn shared_stall(member: &Member, error: &Error) -> Arc<Stall> {
    let mut shared = member.dead_letter_stall.lock();
    if let Some(stall) = shared.upgrade() {
        return stall;
    }
    let cause = format!("a dead letter cannot be written, so its original stays unacked: {error}");
    let stall = Arc::new(member.cx.stalls.begin(&member.spec, cause));
    *shared = Arc::downgrade(&stall);
    stall
}
