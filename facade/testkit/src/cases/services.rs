//! The server that the cases about calls talk to.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anymq::{Chunks, Error, Feature, HandlerError, HandlerResult, Mq, Request, Serve, Server};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::support::{OnDrop, SECOND};
use crate::seen::Seen;

/// What the handlers of any number of servers have done.
#[derive(Clone, Default)]
pub(super) struct Log {
    /// The names of calls that hang, as they begin and as they are cancelled.
    pub(super) begun: Seen<String>,
    pub(super) cancelled: Seen<String>,
    pub(super) chunks: Arc<AtomicU64>,
}

impl Log {
    /// An invoke echoes its payload. A stream counts up to `count`, with `pause_ms` before each chunk. Either then does
    /// what `then` says, if anything.
    pub(super) fn serve(&self, mq: &Mq, topic: &str) -> Serve {
        let invoking = self.clone();
        let streaming = self.clone();
        let max_payload = mq.config().max_payload();
        let serve = mq.serve(topic).drain_timeout(SECOND / 10).on_invoke(move |request: Request<Value>| {
            invoking.clone().end(request.into_payload(), max_payload)
        });
        if !mq.capabilities().has(Feature::Streams) {
            return serve;
        }
        serve.on_stream(move |request: Request<Value>| {
            let log = streaming.clone();
            let order = request.into_payload();
            let made = log.chunks.clone();
            let pause = order["pause_ms"].as_u64();
            let chunks = stream::iter(0..order["count"].as_u64().unwrap_or(0)).then(move |number| {
                made.fetch_add(1, Ordering::Relaxed);
                async move {
                    if let Some(pause) = pause {
                        tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
                    }
                    Ok(json!(number))
                }
            });
            let end = stream::iter(order.get("then").map(|_| order.clone()))
                .then(move |order| log.clone().end(order, max_payload));
            async { Ok(chunks.chain(end)) }
        })
    }

    pub(super) async fn start(mq: &Mq, topic: &str) -> (Server, Self) {
        let log = Self::default();
        (log.serve(mq, topic).start().await.unwrap(), log)
    }

    async fn end(self, order: Value, max_payload: usize) -> HandlerResult<Value> {
        match order["then"].as_str() {
            Some("fail") => Err("boom".into()),
            Some("code") => Err(HandlerError::new("teapot").with_code(418)),
            Some("panic") => std::panic::resume_unwind(Box::new("oops")),
            Some("overflow") => Ok("x".repeat(max_payload).into()),
            Some("hang") => {
                let name = order["name"].as_str().unwrap_or_default().to_owned();
                self.begun.push(name.clone());
                let _cancelled = OnDrop(self.cancelled, name);
                pending().await
            }
            _ => Ok(order),
        }
    }
}

pub(super) fn hang(name: impl ToString) -> Value {
    json!({"then": "hang", "name": name.to_string()})
}

/// Each way for a handler to fail, with the code and text that the caller must get.
pub(super) const FAILURES: [(&str, i32, &str); 4] = [
    ("fail", 110_213, "boom"),
    ("code", 418, "teapot"),
    ("panic", 110_213, "oops"),
    ("overflow", 110_213, "limits.payload"),
];

/// The chunks of a stream, and how it ended.
pub(super) async fn read(mut chunks: Chunks<u64>) -> (Vec<u64>, Result<(), Error>) {
    let mut numbers = Vec::new();
    while let Some(chunk) = chunks.next().await {
        match chunk {
            Ok(number) => numbers.push(number),
            Err(error) => return (numbers, Err(error)),
        }
    }
    (numbers, Ok(()))
}
