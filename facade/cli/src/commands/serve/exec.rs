//! Answering calls with a shell command. A cancelled call drops its [`Child`], which kills the command.

use std::sync::Arc;

use anymq::{HandlerError, HandlerResult, Request, Serve};
use futures::stream;
use tokio::io::AsyncReadExt;

use crate::{
    child::{self, Child},
    input,
    json::{self, Json},
};

/// `limit` is the most bytes that a reply or a chunk can have.
pub(super) fn answer(options: Serve, script: &str, limit: usize) -> Serve {
    let script = Arc::<str>::from(script);
    let spawn = move |request: Request<Json>| {
        Child::spawn(&script, json::one_line(request.payload()).into(), &[("ANYMQ_MESSAGE_ID", request.id())])
            .map_err(|error| HandlerError::new(format!("cannot run sh: {error}")))
    };
    let spawn_for_stream = spawn.clone();
    options
        .on_invoke(move |request| {
            let child = spawn(request);
            async move { reply(child?, limit).await }
        })
        .on_stream(move |request| {
            let child = spawn_for_stream(request);
            async move { Ok(stream::try_unfold(child?, move |child| next_chunk(child, limit))) }
        })
}

async fn reply(mut child: Child, limit: usize) -> HandlerResult<Json> {
    let mut stdout = Vec::new();
    (&mut child.stdout).take((limit as u64).saturating_add(1)).read_to_end(&mut stdout).await?;
    check_size(&stdout, limit)?;
    child.finish().await?;
    value_of(&stdout)
}

async fn next_chunk(mut child: Child, limit: usize) -> HandlerResult<Option<(Json, Child)>> {
    let Some(line) = child::next_line(&mut child.stdout, limit.saturating_add(1)).await? else {
        return child.finish().await.map(|()| None);
    };
    check_size(&line, limit)?;
    Ok(Some((value_of(&line)?, child)))
}

fn check_size(output: &[u8], limit: usize) -> HandlerResult {
    if output.len() > limit {
        return Err(format!("the command's output {}", input::over_the_limit(limit)).into());
    }
    Ok(())
}

fn value_of(output: &[u8]) -> HandlerResult<Json> {
    let text = str::from_utf8(input::without_ending(output))
        .map_err(|_| "the command's output is not UTF-8, so JSON cannot carry it; pipe it through base64")?;
    Ok(json::or_string(text)?)
}
