//! What a cluster's load has beside the workload: streams, a broadcast, and dead letters that are redriven.

use std::{sync::Arc, time::Duration};

use anymq::{Request, Server, Subscription};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    client::{Client, DEADLINE},
    history::Violation,
    member::{DOOMED_KEY, TOPIC},
    names::Group,
    wait::until,
};

const STREAMS: &str = "count";
const CHUNKS: u64 = 10;

const STREAM_INTERVAL: Duration = Duration::from_millis(500);
const DEAD_LETTER_INTERVAL: Duration = Duration::from_secs(1);
const REDRIVE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Extras {
    /// When the latest stream that was read whole began, and when the broadcast last got a message.
    last_stream: watch::Receiver<Instant>,
    last_broadcast: watch::Receiver<Instant>,
    load: JoinSet<()>,
    _redrives: JoinSet<()>,
    _server: Server,
    _broadcast: Subscription,
}

impl Extras {
    pub(super) async fn start(client: &Arc<Client>) -> Self {
        let count = async |request: Request<u64>| Ok(stream::iter(chunks(request.into_payload())).map(Ok));
        let server = client.mq.serve(STREAMS).on_stream(count).start().await.expect("a server can start");
        let (heard, last_broadcast) = watch::channel(Instant::now());
        let listen = move |_| {
            heard.send_replace(Instant::now());
            async { Ok(()) }
        };
        let broadcast = client.mq.broadcast(TOPIC).start(listen).await.expect("a broadcast can start");
        let (streamed, last_stream) = watch::channel(Instant::now());
        let mut load = JoinSet::new();
        load.spawn(keep_streaming(client.clone(), streamed));
        load.spawn(keep_failing(client.clone()));
        let mut redrives = JoinSet::new();
        redrives.spawn(keep_redriving(client.clone()));
        Self {
            last_stream,
            last_broadcast,
            load,
            _redrives: redrives,
            _server: server,
            _broadcast: broadcast,
        }
    }

    /// Waits until a new stream has been read whole, and the broadcast has got a message.
    pub(super) async fn recovery(&self) {
        let began = Instant::now();
        until("a new stream", async || *self.last_stream.borrow() > began).await;
        until("a new broadcast message", async || *self.last_broadcast.borrow() > began).await;
    }

    /// Redrives go on, so that the last dead letters are handled.
    pub(super) async fn stop(&mut self) {
        self.load.shutdown().await;
    }
}

fn chunks(argument: u64) -> Vec<u64> {
    (argument * CHUNKS..(argument + 1) * CHUNKS).collect()
}

async fn keep_streaming(client: Arc<Client>, streamed: watch::Sender<Instant>) {
    let mut streams = JoinSet::new();
    for argument in 0.. {
        let (client, streamed, began) = (client.clone(), streamed.clone(), Instant::now());
        streams.spawn(async move {
            let read = async {
                client
                    .mq
                    .remote(STREAMS)
                    .stream::<u64>(argument)
                    .timeout(DEADLINE)
                    .await?
                    .try_collect::<Vec<_>>()
                    .await
            };
            match read.await {
                Ok(read) if read == chunks(argument) => {
                    streamed.send_modify(|latest| *latest = began.max(*latest))
                }
                Ok(_) => client.history.violated(Violation::WrongReply(argument)),
                Err(_) => {}
            }
        });
        while let Some(ended) = streams.try_join_next() {
            ended.expect("a stream does not panic");
        }
        sleep(STREAM_INTERVAL).await;
    }
}

async fn keep_failing(client: Arc<Client>) {
    loop {
        client.publish([DOOMED_KEY], None).await;
        sleep(DEAD_LETTER_INTERVAL).await;
    }
}

async fn keep_redriving(client: Arc<Client>) {
    loop {
        sleep(REDRIVE_INTERVAL).await;
        if let Err(error) = client.mq.dead_letters(TOPIC, Group::Ordered.name()).redrive().await {
            tracing::debug!(%error, "a redrive failed");
        }
    }
}
