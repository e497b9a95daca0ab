//! A web gateway that passes an agent's streamed answer on as server-sent events. The agent is
//! `facade/python/examples/agent.py`, which also has the commands.
//!
//! `cargo run -p anymq --example gateway [mq.toml] [address]`

use std::{convert::Infallible, error::Error};

use anymq::{Agent, MessageQueueConfig, MessageQueueFactory, MqRemoteClient};
use axum::{
    Router,
    extract::State,
    http::StatusCode,
    response::sse::{Event, Sse},
    routing::post,
};
use futures::{Stream, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// A client that goes away drops the stream, which cancels the agent's handler.
async fn ask(
    State(agent): State<MqRemoteClient>,
    query: String,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, (StatusCode, String)> {
    let tokens = agent.stream::<Value>(json!({ "query": query })).await;
    let tokens = tokens.map_err(|error| (StatusCode::BAD_GATEWAY, format!("{error}\n")))?;
    Ok(Sse::new(tokens.map(|token| match token {
        Ok(token) => Ok(Event::default().data(token.to_string())),
        Err(error) => Ok(Event::default().event("error").data(json!(error.message()).to_string())),
    })))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let config = MessageQueueConfig::load(arguments.next().as_deref().unwrap_or("mq.toml"))?;
    let listener = TcpListener::bind(arguments.next().as_deref().unwrap_or("127.0.0.1:8000")).await?;
    let mq = MessageQueueFactory::new().create(&config).await?;
    let routes =
        Router::new().route("/ask", post(ask)).with_state(mq.remote_agent(&Agent::new("storyteller")));

    eprintln!("ready on {}", listener.local_addr()?);
    axum::serve(listener, routes).with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await }).await?;
    Ok(mq.shutdown().await?)
}
