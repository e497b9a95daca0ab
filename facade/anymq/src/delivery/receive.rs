//! Taking messages from the backend into the scheduler, as far as the prefetch has room.

use std::{convert::Infallible, time::Duration};

use anymq_core::{QueueMessage, Result, engine::Lifecycle};

use super::member::Member;
use crate::consumer::ReconnectingConsumer;

/// Keeps the scheduler filled. It ends only with an error.
///
/// A member that is paused, or must wait long for its rate limit, leaves its group meanwhile. So others get its messages, and
/// no broker finds that it has held one for too long. A broadcast stays, since it would miss messages.
pub(super) async fn keep_receiving(
    member: &Member,
    consumer: &mut ReconnectingConsumer,
) -> Result<Infallible> {
    let is_in_group = member.spec.group().is_some();
    loop {
        tokio::select! {
            biased;
            Err(error) = fill_scheduler(member, consumer) => return Err(error),
            () = member.dispatcher.drop_jobs_in_a_long_wait(), if is_in_group => {}
        }
        consumer.leave().await;
        member.dispatcher.wait_until_open().await;
        consumer.rejoin().await?;
    }
}

async fn fill_scheduler(member: &Member, consumer: &mut ReconnectingConsumer) -> Result<Infallible> {
    loop {
        let room = member.dispatcher.wait_for_room().await;
        let received = consumer.receive(room).await?;
        let mut wanted = Vec::with_capacity(received.len());
        for (message, ack) in received {
            if !is_wanted(member, &message) {
                ack.ack();
            } else if message.only_group().is_some() {
                // The mark has done its work. A handler that publishes the message again means it for all groups.
                wanted.push((message.with_only_group(None), ack));
            } else {
                wanted.push((message, ack));
            }
        }
        let now_ms = member.cx.now_ms();
        member.dispatcher.add(|scheduler| {
            for (message, ack) in wanted {
                let due_ms = message.deliver_at_ms().filter(|&due_ms| due_ms > now_ms);
                scheduler.add(message, ack, due_ms.map(|due_ms| Duration::from_millis(due_ms - now_ms)));
            }
        });
        tokio::task::consume_budget().await;
    }
}

/// Whether a message has a tag that is wanted, and is not meant for another group.
fn is_wanted(member: &Member, message: &QueueMessage) -> bool {
    let tags = member.spec.tags();
    let has_wanted_tag = tags.is_empty() || tags.iter().any(|tag| message.tag() == Some(tag));
    has_wanted_tag && message.only_group().is_none_or(|only| Some(only) == member.source.group.as_deref())
}
