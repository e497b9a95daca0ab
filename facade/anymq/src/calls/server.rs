//! A running server: which requests it admits, and how cancellations and credits find their calls.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use anymq_core::{Error, ErrorKind, GroupSpec, QueueMessage, Result, Topic, codes};
use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use futures::{
    FutureExt,
    future::{BoxFuture, Either},
};
use parking_lot::Mutex;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Amount, DmqKind, DmqMessage, Hop, MAX_DEPTH, agent,
    envelope::{Extension, Remains},
    serve::Behaviour,
    session::{Replier, Session},
};
use crate::{
    context::Context,
    feed::{Ack, Feed},
    service::Slot,
    time::after,
};

pub(super) struct ServerState {
    pub(super) cx: Arc<Context>,
    pub(super) topic: Topic,
    pub(super) hop: Hop,
    pub(super) behaviour: Behaviour,
    /// Cancelled to start the drain.
    stop: CancellationToken,
    /// Cancelled when running calls can have no more time.
    pub(super) abort: CancellationToken,
    /// One permit for each request that is unacked.
    window: Arc<Semaphore>,
    /// The places for running calls, at each depth of nesting.
    places: Vec<Arc<Semaphore>>,
    tasks: TaskTracker,
    table: Mutex<Table>,
    /// The reply address that was last found valid.
    last_inbox: Mutex<Option<Topic>>,
}

/// How the control topic reaches a running call.
#[derive(Clone)]
pub(super) struct Controls {
    pub(super) cancel: CancellationToken,
    /// Only a stream has credits.
    pub(super) read: Option<watch::Sender<Amount>>,
}

#[derive(Default)]
struct Table {
    running: HashMap<CompactString, Controls>,
    /// Hashes of the ids of calls that ended or were cancelled, in two generations.
    over: [HashSet<u64>; 2],
    hasher: RandomState,
}

impl Table {
    fn is_over(&self, id: &str) -> bool {
        let hash = self.hasher.hash_one(id);
        self.over.iter().any(|generation| generation.contains(&hash))
    }

    fn mark_over(&mut self, id: &str) {
        if self.over[0].len() >= 50_000 {
            self.over.swap(0, 1);
            self.over[0].clear();
        }
        self.over[0].insert(self.hasher.hash_one(id));
    }
}

/// A turn to run, unless the server drains first.
type Place = Either<Ready<Turn>, BoxFuture<'static, Turn>>;
type Turn = Result<OwnedSemaphorePermit, AcquireError>;

/// A request that is not acked yet, with its share of the window. One from the control topic has neither.
struct Held(Option<(Ack, OwnedSemaphorePermit)>);

impl Held {
    fn is_revoked(&self) -> bool {
        self.0.as_ref().is_some_and(|(ack, _)| ack.is_revoked())
    }

    fn spend(self) {
        if let Some((ack, _window)) = self.0 {
            ack.spend();
        }
    }
}

impl ServerState {
    pub(super) fn new(
        cx: Arc<Context>,
        spec: &GroupSpec,
        behaviour: Behaviour,
        stop: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            cx,
            topic: spec.topic().clone(),
            // Below 2^53, so that any JSON reader keeps it.
            hop: Hop {
                topic: spec.topic().to_string(),
                server: uuid::Uuid::new_v4().as_u64_pair().1 % (1 << 53),
            },
            stop,
            abort: CancellationToken::new(),
            window: Arc::new(Semaphore::new(spec.prefetch())),
            places: (0..MAX_DEPTH).map(|_| Arc::new(Semaphore::new(behaviour.concurrency))).collect(),
            behaviour,
            tasks: TaskTracker::new(),
            table: Mutex::default(),
            last_inbox: Mutex::default(),
        })
    }

    pub(super) async fn run(
        self: Arc<Self>,
        slot: Arc<Slot>,
        mut requests: Feed,
        mut control: Feed,
    ) -> Result<()> {
        let serving = async {
            let received = self.stop.run_until_cancelled(self.read_requests(&mut requests)).await.transpose();
            // Running calls may need nested ones in order to finish.
            self.places[0].close();
            self.tasks.close();
            let drained = slot.drain(self.behaviour.drain_timeout, self.tasks.wait()).await;
            self.places.iter().for_each(|places| places.close());
            self.abort.cancel();
            self.tasks.wait().await;
            received.and(drained)
        };
        // Streams need their credits until the drain is over.
        let controlling = async {
            let outcome = self.abort.run_until_cancelled(self.read_control(&mut control)).await.transpose();
            self.stop.cancel();
            outcome
        };
        let (served, controlled) = tokio::join!(serving, controlling);
        let (closed, _) = tokio::join!(requests.close(), control.close());
        controlled.and(served).and(closed)
    }

    async fn read_control(self: &Arc<Self>, feed: &mut Feed) -> Result<Infallible> {
        loop {
            for (message, ack) in feed.next(256).await? {
                match DmqMessage::decode(message.payload().cloned().unwrap_or_default()) {
                    Ok(request) if request.kind == DmqKind::Request => {
                        // A nested request is for the server whose call waits for it.
                        if request.via().iter().rfind(|hop| hop.topic == self.hop.topic) == Some(&self.hop) {
                            self.take(Ok(request), message, Held(None));
                        }
                    }
                    Ok(signal) => self.obey(&signal),
                    Err(error) => {
                        tracing::warn!(topic = %self.topic, %error, "dropped a message on the control topic")
                    }
                }
                ack.spend();
            }
            tokio::task::consume_budget().await;
        }
    }

    fn obey(&self, signal: &DmqMessage) {
        let mut table = self.table.lock();
        let (call, read) =
            (table.running.get(&signal.message_id), signal.extension.as_ref().and_then(|more| more.read));
        match (signal.kind, call, read) {
            (DmqKind::Stop, Some(call), _) => call.cancel.cancel(),
            // A STOP can overtake its request.
            (DmqKind::Stop, None, _) => table.mark_over(&signal.message_id),
            (DmqKind::Credit, Some(Controls { read: Some(credits), .. }), Some(read)) => {
                credits.send_modify(|known| {
                    *known =
                        Amount { chunks: known.chunks.max(read.chunks), bytes: known.bytes.max(read.bytes) }
                });
            }
            _ => {}
        }
    }

    async fn read_requests(self: &Arc<Self>, feed: &mut Feed) -> Result<Infallible> {
        loop {
            drop(self.window.acquire().await);
            for (message, ack) in feed.next(self.window.available_permits().max(1)).await? {
                if let Ok(permit) = self.window.clone().acquire_owned().await {
                    let envelope = DmqMessage::decode(message.payload().cloned().unwrap_or_default());
                    self.take(envelope, message, Held(Some((ack, permit))));
                }
            }
        }
    }

    /// Nothing that arrives on the topic, however broken, stays unacked or harms another call.
    fn take(self: &Arc<Self>, envelope: Result<DmqMessage>, message: QueueMessage, held: Held) {
        let server = self.clone();
        let (request, error) = match envelope {
            Ok(request) if request.kind == DmqKind::Request => match self.line_up(&request) {
                Ok((inbox, place)) => {
                    // Each future that it passes through would have a copy.
                    let request = Box::new(request);
                    self.tasks.spawn(async move {
                        if let Ok(_place) = place.await {
                            server.admit(request, message, inbox, held).await;
                        }
                    });
                    return;
                }
                Err(error) => (request, error),
            },
            Ok(signal) => {
                self.tasks.spawn(async move {
                    server.pass_on(signal).await;
                    held.spend();
                });
                return;
            }
            Err(error) => {
                let Remains { message_id, reply_topic, sender_id, receiver_id } = Remains::of(message.body());
                let request = DmqMessage::bare(DmqKind::Request, &message_id, &sender_id, &receiver_id);
                (DmqMessage { reply_topic: reply_topic.into(), ..request }, error)
            }
        };
        tracing::warn!(topic = %self.topic, id = request.message_id(), %error, "refused a request");
        self.tasks.spawn(async move {
            if let Ok(inbox) = server.reply_address(&request) {
                Replier::new(&server, inbox, &request)
                    .fail_briefly(codes::REMOTE_HANDLER, error.message())
                    .await;
            }
            held.spend();
        });
    }

    /// Joins the queue for a place here and now, so that requests start in the order they came. A broker that stores
    /// offsets would deliver one again that was acked ahead of its turn.
    fn line_up(&self, request: &DmqMessage) -> Result<(Topic, Place)> {
        let inbox = self.reply_address(request)?;
        let depth = request.via().iter().filter(|hop| hop.topic == self.hop.topic).count();
        let places = self.places.get(depth).ok_or_else(|| {
            let text =
                format!("the call has come back to '{}' {MAX_DEPTH} times; end the recursion", self.topic);
            Error::new(ErrorKind::Overloaded, text)
        })?;
        if let Ok(place) = places.clone().try_acquire_owned() {
            return Ok((inbox, Either::Left(ready(Ok(place)))));
        }
        let mut queued = tokio::task::unconstrained(places.clone().acquire_owned()).boxed();
        Ok((
            inbox,
            (&mut queued).now_or_never().map_or(Either::Right(queued), |turn| Either::Left(ready(turn))),
        ))
    }

    /// openJiuwen's callers send STOP to the request topic alone, where it may reach the wrong server.
    async fn pass_on(&self, signal: DmqMessage) {
        let is_ours = self.table.lock().running.contains_key(&signal.message_id);
        self.obey(&signal);
        if signal.kind == DmqKind::Stop && signal.extension.is_none() && !is_ours {
            let stop =
                DmqMessage { extension: Some(Extension::default()), ..signal }.wrap(QueueMessage::default());
            if let Ok(stop) = self.cx.prepare(stop) {
                _ = self
                    .cx
                    .send_one(&self.topic.control(), stop, || after(Duration::from_secs(2)), || true)
                    .await;
            }
        }
    }

    /// The reply address is foreign input.
    fn reply_address(&self, request: &DmqMessage) -> Result<Topic> {
        let mut last = self.last_inbox.lock();
        if let Some(inbox) = last.as_ref().filter(|inbox| inbox.as_str() == request.reply_topic) {
            return Ok(inbox.clone());
        }
        let inbox =
            Topic::reply_to(&request.reply_topic).map_err(|error| error.context("bad `reply_topic`"))?;
        if self.behaviour.inboxes_only && !inbox.is_anymq_inbox() && !agent::is_runner_inbox(inbox.as_str()) {
            return Err(Error::new(
                ErrorKind::InvalidName,
                format!("`reply_topic` '{inbox}' is not an inbox"),
            ));
        }
        Ok(last.insert(inbox).clone())
    }

    async fn admit(&self, request: Box<DmqMessage>, message: QueueMessage, inbox: Topic, held: Held) {
        if held.is_revoked() {
            return;
        }
        let (now_ms, id) = (self.cx.backend.now_ms(), request.message_id.clone());
        let expire_at_ms = request.expire_at.filter(|&at| at > 0.0).map(|at| (at * 1000.0).round() as u64);
        // A run after a crash has long missed the time by which its stream had to start.
        let start_by_ms = request
            .extension
            .as_ref()
            .and_then(|more| more.start_by_ms)
            .filter(|_| !self.behaviour.idempotent);
        if expire_at_ms
            .into_iter()
            .chain(start_by_ms)
            .chain(message.expires_at_ms())
            .any(|at_ms| at_ms <= now_ms)
        {
            return held.spend();
        }
        let controls = match self.begin(&id, request.enable_stream) {
            Ok(controls) => controls,
            Err(first_copy) => {
                // This copy stands in for the first, whose ack the broker may no longer accept.
                if let Some(first) = first_copy.filter(|_| self.behaviour.idempotent) {
                    first.cancel.cancelled().await;
                }
                if !self.abort.is_cancelled() {
                    held.spend();
                }
                return;
            }
        };
        let mut held = Some(held);
        held.take_if(|_| !self.behaviour.idempotent).into_iter().for_each(Held::spend);
        let deadline = expire_at_ms.map(|at_ms| after(Duration::from_millis(at_ms - now_ms)));
        let session = Session {
            server: self,
            replier: Replier::new(self, inbox, &request),
            controls: &controls,
            deadline,
            watch: self.cx.telemetry.serve(&self.topic, &id, &message),
        };
        let finished = session.run(request, message).await;
        drop(session);
        let mut table = self.table.lock();
        table.running.remove(&id);
        table.mark_over(&id);
        drop(table);
        controls.cancel.cancel();
        held.filter(|_| finished).into_iter().for_each(Held::spend);
    }

    /// Enters a call in the table. A duplicate gets the first copy's controls, if that still runs.
    fn begin(&self, id: &CompactString, is_stream: bool) -> Result<Controls, Option<Controls>> {
        let mut table = self.table.lock();
        if table.is_over(id) || table.running.contains_key(id) {
            return Err(table.running.get(id).cloned());
        }
        let controls =
            Controls { cancel: CancellationToken::new(), read: is_stream.then(watch::Sender::default) };
        table.running.insert(id.clone(), controls.clone());
        Ok(controls)
    }
}
