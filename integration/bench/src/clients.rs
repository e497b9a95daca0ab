//! Connecting a contender, and running its consumers.

use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;
use rivals::client::{Client, Handler};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    message, ours,
    plan::{Contender, Run},
    process,
};

/// A client that publishes to `topic`.
pub async fn connect(run: &Run, topic: &str) -> Result<Box<dyn Client>> {
    match run.contender {
        Contender::Anymq => ours::connect(run).await,
        _ => rivals::connect(run, topic).await,
    }
}

/// A running consumer for each topic.
pub struct Consumers {
    tasks: Vec<JoinHandle<()>>,
    stop: CancellationToken,
}

impl Consumers {
    pub async fn start(
        client: &dyn Client,
        topics: &[String],
        handler: impl Fn(u64, &[u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let handler: Handler = Arc::new(move |id, body| {
            process::or_exit(message::parse_id(id).and_then(|id| handler(id, body)))
        });
        let (mut tasks, stop) = (Vec::new(), CancellationToken::new());
        for topics in topics.chunks(20) {
            let joining: Vec<_> =
                topics.iter().map(|topic| client.consume(topic, handler.clone(), stop.clone())).collect();
            for consuming in try_join_all(joining).await? {
                tasks.push(tokio::spawn(async { process::or_exit(consuming.await) }));
            }
        }
        Ok(Self { tasks, stop })
    }

    pub async fn stop(self) -> Result<()> {
        self.stop.cancel();
        Ok(try_join_all(self.tasks).await.map(drop)?)
    }
}
