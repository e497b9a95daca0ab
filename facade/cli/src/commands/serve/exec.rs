//! Answering calls with a shell command. A cancelled call drops its [`Child`], which kills the command.

use std::{sync::Arc, time::Duration};

use anymq::{HandlerError, HandlerResult, Request, Serve, now_ms};
use futures::stream;
use serde_json::Value;
use tokio::io::AsyncReadExt;

use crate::{
    child::{self, Child},
    input,
    json::{self, Json},
};

/// How a command's output becomes a reply or a chunk.
#[derive(Clone, Copy)]
pub(super) struct Output {
    /// The most bytes that one can have.
    pub(super) limit: usize,
    /// Whether it is a string even if it reads as JSON.
    pub(super) is_text: bool,
}

pub(super) fn answer(options: Serve, script: &str, output: Output) -> Serve {
    let script = Arc::<str>::from(script);
    let stream_script = script.clone();
    options
        .on_invoke(move |request| {
            let child = spawn(&script, &request);
            async move { reply(child?, output).await }
        })
        .on_stream(move |request| {
            let child = spawn(&stream_script, &request);
            async move { Ok(stream::try_unfold(child?, move |child| next_chunk(child, output))) }
        })
}

fn spawn(script: &str, request: &Request<Json>) -> HandlerResult<Child> {
    let now = Duration::from_millis(now_ms());
    let in_ms = |time: Option<Duration>| time.map(|time| time.as_millis().to_string()).unwrap_or_default();
    let remaining = request.remaining();
    let json_form = serde_json::to_value(request.message().clone().with_payload(""))?;
    let variables = [
        ("ANYMQ_MESSAGE_ID", request.id()),
        ("ANYMQ_DEADLINE_MS", &in_ms(remaining.map(|remaining| now.saturating_add(remaining)))),
        ("ANYMQ_REMAINING_MS", &in_ms(remaining)),
        ("ANYMQ_HEADERS", &json_form.get("headers").map_or("{}".into(), Value::to_string)),
    ];
    Child::spawn(script, json::one_line(request.payload()).into(), &variables)
        .map_err(|error| HandlerError::new(format!("cannot run sh: {error}")))
}

async fn reply(mut child: Child, Output { limit, is_text }: Output) -> HandlerResult<Json> {
    let mut stdout = Vec::new();
    (&mut child.stdout).take((limit as u64).saturating_add(1)).read_to_end(&mut stdout).await?;
    check_size(&stdout, limit)?;
    child.finish().await?;
    value_of(&stdout, is_text)
}

async fn next_chunk(
    mut child: Child,
    Output { limit, is_text }: Output,
) -> HandlerResult<Option<(Json, Child)>> {
    let Some(line) = child::next_line(&mut child.stdout, limit.saturating_add(1)).await? else {
        return child.finish().await.map(|()| None);
    };
    check_size(&line, limit)?;
    Ok(Some((value_of(&line, is_text)?, child)))
}

fn check_size(output: &[u8], limit: usize) -> HandlerResult {
    if output.len() > limit {
        return Err(format!("the command's output {}", input::over_the_limit(limit)).into());
    }
    Ok(())
}

fn value_of(output: &[u8], is_text: bool) -> HandlerResult<Json> {
    let text = str::from_utf8(input::without_ending(output))
        .map_err(|_| "the command's output is not UTF-8, so JSON cannot carry it; pipe it through base64")?;
    Ok(if is_text { serde_json::value::to_raw_value(text)? } else { json::or_string(text)? })
}
