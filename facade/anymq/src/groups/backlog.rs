//! Looking into a group's backlog, moving its position, and taking one message out.

use anymq_core::{
    Error, ErrorKind, Feature, GroupSpec, Position, QueueMessage, Result, codes,
    engine::{self, Lifecycle},
};

use super::inspect;
use crate::{browse::Browser, context::Context, error::bad_option};

/// A peek holds its messages in memory.
const MAX_PEEK: usize = 1000;

/// The `error_msg` of a message that was skipped.
const SKIPPED: &str = "the message was skipped by an operator";

pub(crate) async fn peek(cx: &Context, spec: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
    if !(1..=MAX_PEEK).contains(&count) {
        return Err(bad_option(format!("a peek shows from 1 to {MAX_PEEK} messages; change the count")));
    }
    let _operation = cx.connection.begin_operation()?;
    let mut depth = count;
    loop {
        let mut messages = cx.admin.peek(spec, depth).await?;
        let is_all = messages.len() < depth || depth == MAX_PEEK;
        messages.retain(|message| is_for(spec, message));
        if is_all || messages.len() >= count {
            messages.truncate(count);
            return Ok(messages);
        }
        depth = MAX_PEEK.min(depth * 10);
    }
}

pub(crate) async fn seek(cx: &Context, spec: &GroupSpec, to: Position) -> Result<()> {
    let _operation = cx.connection.begin_operation()?;
    if to != Position::Latest {
        cx.connection.require(Feature::Replay)?;
    }
    cx.admin.seek(spec, to).await
}

/// Gives the dead letter. The original is acked once that is confirmed.
pub(crate) async fn skip(cx: &Context, spec: GroupSpec, id: &str) -> Result<QueueMessage> {
    let _operation = cx.connection.begin_operation()?;
    let Some(group) = spec.group().cloned() else { return Err(spec.not_found()) };
    if !inspect::exists(cx, &spec).await? {
        return Err(spec.not_found());
    }
    let spec = cx.admin.declare_as_stored(spec).await?;
    let browser = Browser::open(cx, &spec).await?;
    let pass = async {
        while let Some(page) = browser.page().await? {
            let found =
                page.into_iter().find(|(message, _)| message.message_id() == id && is_for(&spec, message));
            let Some((message, token)) = found else { continue };
            let topic = cx.config().unprefixed(spec.topic());
            let origin = engine::origin(topic, group.as_str(), cx.publisher.instance(), cx.now_ms(), 0);
            let letter = message.into_dead_letter(origin, codes::HANDLER, SKIPPED);
            browser.transfer(cx, &spec.topic().dead_letters(&group), vec![(letter.clone(), token)]).await?;
            return Ok(letter);
        }
        let text = format!("no message with the id {id:?} waits for {spec}; peek to see the ids");
        Err(Error::new(ErrorKind::NotFound, text))
    };
    browser.close_after(pass).await
}

/// A message for one group lies in the backlog of the others too, until they pass over it.
fn is_for(spec: &GroupSpec, message: &QueueMessage) -> bool {
    message.only_group().is_none_or(|only| spec.group().is_some_and(|group| group.as_str() == only))
}
