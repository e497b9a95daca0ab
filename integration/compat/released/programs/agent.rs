//! An agent that streams tokens, and a caller that prints them until Ctrl-C, which cancels the agent's handler.
//!
//! `cargo run -p anymq --example agent [mq.toml] [serve | ask]`
//!
//! Without a role, one process plays both. On Pulsar, openJiuwen's clients can call this agent as `storyteller`.

use std::{error::Error, io::Write, time::Duration};

use anymq::{Agent, HandlerResult, MessageQueueConfig, MessageQueueFactory, Mq, Request};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

const DEFAULT_CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config-examples/memory.toml");

#[derive(Serialize, Deserialize)]
struct Prompt {
    query: String,
}

#[derive(Serialize, Deserialize)]
struct Token {
    text: String,
}

/// Stands in for a language model: it tells a story that never ends.
struct Model {
    words: Vec<String>,
    told: usize,
}

impl Model {
    async fn next_token(&mut self) -> Token {
        tokio::time::sleep(Duration::from_millis(80)).await;
        self.told += 1;
        Token { text: format!("{} ", self.words[(self.told - 1) % self.words.len()]) }
    }
}

// Cancelling a call drops its handler's stream, and all that the stream owns.
impl Drop for Model {
    fn drop(&mut self) {
        eprintln!("\nagent: stopped after {} tokens", self.told);
    }
}

async fn tell(request: Request<Prompt>) -> HandlerResult<impl Stream<Item = HandlerResult<Token>>> {
    let story = format!("Once there was {}, who sat down and told this story:", request.payload().query);
    let model = Model { words: story.split_whitespace().map(String::from).collect(), told: 0 };
    Ok(stream::unfold(model, |mut model| async { Some((model.next_token().await, model)) }).map(Ok))
}

async fn ask(mq: &Mq, agent: &Agent) -> Result<(), Box<dyn Error>> {
    let mut tokens =
        mq.remote_agent(agent).stream::<Token>(Prompt { query: "a message in a queue".into() }).await?;
    while let Some(token) = tokens.try_next().await? {
        let mut stdout = std::io::stdout();
        stdout.write_all(token.text.as_bytes()).and_then(|()| stdout.flush())?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let config = MessageQueueConfig::load(arguments.next().as_deref().unwrap_or(DEFAULT_CONFIG))?;
    let (serves, asks) = match arguments.next().as_deref() {
        None => (true, true),
        Some("serve") => (true, false),
        Some("ask") => (false, true),
        Some(other) => return Err(format!("unknown role {other:?}; use `serve` or `ask`").into()),
    };
    let (mq, agent) = (MessageQueueFactory::new().create(&config).await?, Agent::new("storyteller"));
    let _server = if serves { Some(mq.serve_agent(&agent).on_stream(tell).start().await?) } else { None };
    eprintln!("ready; press Ctrl-C to stop");

    let outcome = tokio::select! {
        biased;
        pressed = tokio::signal::ctrl_c() => pressed.map_err(Into::into),
        asked = ask(&mq, &agent), if asks => asked,
    };
    // The stream has been dropped. The shutdown makes sure that its cancellation leaves this process.
    mq.shutdown().await?;
    outcome
}
