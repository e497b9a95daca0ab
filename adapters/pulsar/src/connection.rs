//! One socket, shared by many producers or consumers.
//!
//! Callers put frames into a buffer, and one task writes whatever has gathered there. A connection that fails stays
//! failed, and tells everyone who uses it.

use std::{
    collections::{HashMap, VecDeque},
    io, mem,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anymq_core::{Error, Lease, Result};
use bytes::BytesMut;
use parking_lot::Mutex;
use pulsar::{
    Payload,
    message::Message,
    proto::{BaseCommand, CommandAck, CommandMessage, CommandPing, CommandPong, CommandSend, MessageIdData},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    error::{self, unavailable},
    frame::encode,
    transport::{Greeted, command, read_frame},
};

/// A broker that has sent nothing for this long is pinged, and after `PINGS` unanswered pings it is given up.
const QUIET: Duration = Duration::from_secs(3);
const PINGS: u32 = 4;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// How long an ack waits for others to share its frame.
const ACK_LINGER: Duration = Duration::from_millis(2);

/// How many bytes may await their receipts.
const SEND_ROOM: usize = 8 << 20;

/// A write buffer up to this size is used again.
const KEPT_BYTES: usize = 1 << 20;

/// What a consumer hears: an entry for the listener of that index, or that the broker has let go of it.
pub(crate) type Event = Result<(usize, CommandMessage, Payload)>;

/// Where one of the broker's consumers delivers to.
pub(crate) struct Listener {
    pub(crate) index: usize,
    pub(crate) events: mpsc::UnboundedSender<Event>,
    pub(crate) lease: Lease,
}

impl Listener {
    fn lose(self, why: Error) {
        self.lease.revoke();
        _ = self.events.send(Err(why));
    }
}

/// The broker's answer to one send.
pub(crate) struct Receipt(oneshot::Receiver<Result<()>>);

impl Receipt {
    pub(crate) async fn wait(self) -> Result<()> {
        self.0.await.unwrap_or_else(|_| Err(producer_closed()))
    }
}

fn producer_closed() -> Error {
    unavailable("Pulsar closed the producer, as it does when a topic moves")
}

struct Unconfirmed {
    sequence: u64,
    confirm: oneshot::Sender<Result<()>>,
    _room: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
struct Sends {
    next_sequence: u64,
    unconfirmed: VecDeque<Unconfirmed>,
}

#[derive(Default)]
struct State {
    failure: Option<Error>,
    out: BytesMut,
    acks: HashMap<u64, Vec<MessageIdData>>,
    pings: Vec<oneshot::Sender<()>>,
    requests: HashMap<u64, oneshot::Sender<Box<BaseCommand>>>,
    listeners: HashMap<u64, Listener>,
    producers: HashMap<u64, Sends>,
}

impl State {
    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn frame_acks(&mut self) {
        for (consumer_id, ids) in self.acks.drain() {
            for ids in ids.chunks(4096) {
                let ack = CommandAck { consumer_id, message_id: ids.into(), ..Default::default() };
                encode(&command!(Ack, ack: ack), None, &mut self.out);
            }
        }
    }

    fn confirm(&mut self, producer: u64, sequence: u64, outcome: Result<()>) -> Option<()> {
        let waiting = &mut self.producers.get_mut(&producer)?.unconfirmed;
        let send = waiting.remove(waiting.iter().position(|send| send.sequence == sequence)?)?;
        send.confirm.send(outcome).ok()
    }

    fn dispatch(&mut self, Message { command, payload }: Message) -> Option<()> {
        if let Some(id) = answers(&command) {
            self.requests.remove(&id)?.send(Box::new(command)).ok()?;
        } else if let Some(message) = command.message {
            let listener = self.listeners.get(&message.consumer_id)?;
            listener.events.send(Ok((listener.index, message, payload?))).ok()?;
        } else if let Some(receipt) = command.send_receipt {
            self.confirm(receipt.producer_id, receipt.sequence_id, Ok(()))?;
        } else if let Some(no) = command.send_error {
            let error = error::refused(no.error(), &no.message);
            let retire = error.is_temporary();
            self.confirm(no.producer_id, no.sequence_id, Err(error));
            if retire {
                self.producers.remove(&no.producer_id);
            }
        } else if let Some(closed) = command.close_producer {
            self.producers.remove(&closed.producer_id);
        } else if let Some(closed) = command.close_consumer {
            let why = unavailable("Pulsar closed the consumer, as it does when a topic moves");
            self.listeners.remove(&closed.consumer_id)?.lose(why);
        } else if command.pong.is_some() {
            self.pings.drain(..).for_each(|ping| _ = ping.send(()));
        }
        Some(())
    }
}

/// The request that a command answers.
fn answers(command: &BaseCommand) -> Option<u64> {
    macro_rules! first_of {
        ($($field:ident),*) => { None$(.or(command.$field.as_ref().map(|answer| answer.request_id)))* };
    }
    first_of!(
        success,
        error,
        producer_success,
        lookup_topic_response,
        partition_metadata_response,
        consumer_stats_response,
        get_last_message_id_response,
        get_topics_of_namespace_response
    )
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    write_now: Notify,
    write_soon: Notify,
    failed: Notify,
    heard: AtomicBool,
}

impl Shared {
    fn tell(&self, command: BaseCommand) {
        let mut state = self.state.lock();
        if state.failure.is_none() {
            // No command may overtake an ack: closing a consumer would void it.
            state.frame_acks();
            encode(&command, None, &mut state.out);
            self.write_now.notify_one();
        }
    }

    fn fail(&self, why: Error) {
        let mut state = self.state.lock();
        let why = state.failure.take().unwrap_or(why);
        let old = mem::replace(&mut *state, State { failure: Some(why.clone()), ..State::default() });
        drop(state);
        old.listeners.into_values().for_each(|listener| listener.lose(why.clone()));
        for send in old.producers.into_values().flat_map(|sends| sends.unconfirmed) {
            _ = send.confirm.send(Err(why.clone().with_may_be_stored()));
        }
        self.failed.notify_one();
    }

    async fn read(&self, mut socket: impl AsyncRead + Unpin, mut unread: BytesMut) -> io::Result<()> {
        loop {
            let frame = read_frame(&mut socket, &mut unread).await?;
            self.heard.store(true, Relaxed);
            if frame.command.ping.is_some() {
                self.tell(command!(Pong, pong: CommandPong {}));
            } else {
                self.state.lock().dispatch(frame);
            }
        }
    }

    async fn write(&self, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut out = BytesMut::new();
        loop {
            let lingered = async {
                self.write_soon.notified().await;
                sleep(ACK_LINGER).await;
            };
            tokio::select! {
                () = self.write_now.notified() => {}
                () = lingered => {}
            }
            {
                let mut state = self.state.lock();
                state.frame_acks();
                mem::swap(&mut state.out, &mut out);
            }
            socket.write_all(&out).await?;
            socket.flush().await?;
            out.clear();
            if out.capacity() > KEPT_BYTES {
                out = BytesMut::new();
            }
        }
    }

    async fn watch(&self) -> io::Result<()> {
        let mut unanswered = 0;
        loop {
            sleep(QUIET).await;
            if self.heard.swap(false, Relaxed) {
                unanswered = 0;
            } else if unanswered == PINGS {
                return Err(io::Error::other("it stopped answering"));
            } else {
                unanswered += 1;
                self.tell(command!(Ping, ping: CommandPing {}));
            }
        }
    }
}

/// Fails the connection however its task ends, also when the runtime drops it.
struct Running(Arc<Shared>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.fail(unavailable("the connection to Pulsar has ended"));
    }
}

pub(crate) struct Connection {
    shared: Arc<Shared>,
    ids: AtomicU64,
    send_room: Arc<Semaphore>,
    max_message_bytes: usize,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    pub(crate) fn start(Greeted { socket, unread, address, max_message_bytes }: Greeted) -> Self {
        let shared = Arc::<Shared>::default();
        let running = Running(shared.clone());
        let task = tokio::spawn(async move {
            let (shared, (reading, writing)) = (&running.0, tokio::io::split(socket));
            tokio::select! {
                Err(why) = async {
                    tokio::try_join!(shared.read(reading, unread), shared.write(writing), shared.watch())
                } => {
                    tracing::debug!(address, %why, "lost a connection to Pulsar");
                    shared.fail(unavailable(format!("lost the connection to Pulsar at {address}: {why}")));
                }
                () = shared.failed.notified() => {}
            }
        });
        let send_room = Arc::new(Semaphore::new(SEND_ROOM));
        Self {
            shared,
            ids: AtomicU64::new(0),
            send_room,
            max_message_bytes,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub(crate) fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    /// A number for a request, a producer or a consumer.
    pub(crate) fn new_id(&self) -> u64 {
        self.ids.fetch_add(1, Relaxed)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.shared.state.lock().failure.is_none()
    }

    pub(crate) fn close(&self) {
        self.shared.fail(error::closed());
    }

    /// Sends a command whose answer, if it has one, is of no interest.
    pub(crate) fn tell(&self, command: BaseCommand) {
        self.shared.tell(command);
    }

    /// Sends the command that `build` makes of a request id, and gives the part of the answer that `pick` takes.
    pub(crate) async fn request<T>(
        &self,
        build: impl FnOnce(u64) -> BaseCommand,
        pick: impl FnOnce(BaseCommand) -> Option<T>,
    ) -> Result<T> {
        let id = self.new_id();
        let answer = self.exchange(|state, sender| _ = state.requests.insert(id, sender), build(id));
        let answer = answer.await.inspect_err(|_| _ = self.shared.state.lock().requests.remove(&id))?;
        match &answer.error {
            Some(no) => Err(error::refused(no.error(), &no.message)),
            None => pick(*answer).ok_or_else(|| unavailable("Pulsar gave an answer of the wrong kind")),
        }
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        self.exchange(|state, sender| state.pings.push(sender), command!(Ping, ping: CommandPing {})).await
    }

    // Not `async`, so that the command, which is large, stays out of every caller's future.
    fn exchange<T>(
        &self,
        register: impl FnOnce(&mut State, oneshot::Sender<T>),
        command: BaseCommand,
    ) -> impl Future<Output = Result<T>> {
        let (sender, answer) = oneshot::channel();
        _ = self.while_open(|state| register(state, sender));
        self.tell(command);
        async {
            if let Ok(Ok(answer)) = timeout(REQUEST_TIMEOUT, answer).await {
                return Ok(answer);
            }
            self.shared.state.lock().check()?;
            Err(unavailable("Pulsar did not answer a request"))
        }
    }

    fn while_open<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        let mut state = self.shared.state.lock();
        state.check().map(|()| change(&mut state))
    }

    pub(crate) fn add_consumer(&self, id: u64, listener: Listener) -> Result<()> {
        self.while_open(|state| _ = state.listeners.insert(id, listener))
    }

    pub(crate) fn add_producer(&self, id: u64) -> Result<()> {
        self.while_open(|state| _ = state.producers.insert(id, Sends::default()))
    }

    pub(crate) fn has_producer(&self, id: u64) -> bool {
        self.shared.state.lock().producers.contains_key(&id)
    }

    /// Forgets a producer or a consumer.
    pub(crate) fn remove(&self, id: u64) {
        let mut state = self.shared.state.lock();
        state.listeners.remove(&id);
        state.producers.remove(&id);
    }

    pub(crate) fn ack(&self, consumer: u64, id: MessageIdData) {
        _ = self.while_open(|state| {
            if state.acks.is_empty() {
                self.shared.write_soon.notify_one();
            }
            state.acks.entry(consumer).or_default().push(id);
        });
    }

    /// Queues a message of `size` bytes, as soon as there is room for it.
    pub(crate) async fn send(&self, producer_id: u64, mut payload: Payload, size: usize) -> Result<Receipt> {
        let _room = self.send_room.clone().acquire_many_owned(size.min(SEND_ROOM) as u32).await.ok();
        let (confirm, receipt) = oneshot::channel();
        self.while_open(|state| {
            let sends = state.producers.get_mut(&producer_id).ok_or_else(producer_closed)?;
            let sequence = sends.next_sequence;
            sends.next_sequence += 1;
            sends.unconfirmed.push_back(Unconfirmed { sequence, confirm, _room });
            payload.metadata.sequence_id = sequence;
            let send = CommandSend {
                producer_id,
                sequence_id: sequence,
                num_messages: payload.metadata.num_messages_in_batch,
                ..Default::default()
            };
            encode(&command!(Send, send: send), Some(&payload), &mut state.out);
            self.shared.write_now.notify_one();
            Ok(Receipt(receipt))
        })?
    }
}
