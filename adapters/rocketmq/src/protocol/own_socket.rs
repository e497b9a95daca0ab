//! One socket with TLS, or for the checks of transactions. The client crate only signs, encodes and decodes here.
//!
//! The crate's own TLS takes neither a `ClientConfig` nor a stream. It calls `ClientConfig::builder()`, which installs a
//! rustls provider for the whole process, or panics if the program links two. That choice belongs to the program.
//! The crate also hides the body of a request that a broker sends, and a check has its message there.
//!
//! One task on the crate's runtime owns the stream: it connects, writes the requests that callers queue, and gives each
//! response to the caller with its request id. The invariants:
//!
//! - The first failure is final. It is stored before the task drops its channels, so every caller sees it.
//! - Only a failed handshake can be `Auth`. Once a request may have been written, a failure is `Unavailable`.
//! - A request whose caller gave up while it was queued is not written.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anymq_core::{Error, Result, adapter::rustls_config};
use bytes::BytesMut;
use cheetah_string::CheetahString;
use parking_lot::Mutex;
use rocketmq_protocol::{
    code::response_code::ResponseCode,
    protocol::{encoded_frame::EncodedFrame, remoting_command::RemotingCommand},
};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter},
    net::TcpStream,
    sync::{Notify, mpsc, oneshot},
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use super::{hook::Hook, runtime::SocketContext};
use crate::{config::Config, error};

/// For TCP and the handshake together. The client crate allows its sockets as long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The limit of RocketMQ's own clients and servers.
const MAX_FRAME_BYTES: usize = 16 << 20;

const MAX_QUEUED_FRAMES: usize = 512;
const READ_BUFFER_BYTES: usize = 16 << 10;

pub(super) struct OwnSocket {
    shared: Arc<Shared>,
}

/// What the callers share with the task.
struct Shared {
    address: CheetahString,
    hook: Arc<Hook>,
    queue: mpsc::Sender<Outgoing>,
    failure: OnceLock<Error>,
    /// The server has asked for a new connection. Requests that are open may still end on this one.
    is_retired: AtomicBool,
    stop: Notify,
}

struct Outgoing {
    frame: EncodedFrame,
    id: i32,
    /// `None` for a response to the broker.
    caller: Option<Caller>,
}

type Caller = oneshot::Sender<RemotingCommand>;

/// The callers whose requests were written, by request id.
type Pending = Mutex<HashMap<i32, Caller>>;

impl OwnSocket {
    /// Starts to connect. Requests may be made at once.
    pub(super) fn open(context: &SocketContext, address: &CheetahString, hook: Arc<Hook>) -> Self {
        let config = context.config.clone();
        let peer = address.clone();
        let (socket, task) = Self::over(async move { connect(&config, &peer).await }, address, hook);
        let open = context.open_sockets.subscribe();
        // This fails only once the runtime is shut down. Dropping the task then makes every call fail.
        let _ = context.tasks.spawn_cancellable_service("socket", async move {
            task.await;
            drop(open);
        });
        socket
    }

    /// A socket over the stream that `connecting` gives, and the task that serves it.
    fn over<S, F>(
        connecting: F,
        address: &CheetahString,
        hook: Arc<Hook>,
    ) -> (Self, impl Future<Output = ()> + use<S, F>)
    where
        S: AsyncRead + AsyncWrite,
        F: Future<Output = Result<S>>,
    {
        let (queue, mut queued) = mpsc::channel(MAX_QUEUED_FRAMES);
        let shared = Arc::new(Shared {
            address: address.clone(),
            hook,
            queue,
            failure: OnceLock::new(),
            is_retired: AtomicBool::new(false),
            stop: Notify::new(),
        });
        let socket = Self { shared: shared.clone() };
        let task = async move {
            let pending = Pending::default();
            tokio::select! {
                Err(error) = shared.serve(connecting, &mut queued, &pending) => shared.fail(error),
                () = shared.stop.notified() => {}
            }
        };
        (socket, task)
    }

    /// Whether new requests need another socket.
    pub(super) fn is_spent(&self) -> bool {
        self.has_failed() || self.shared.is_retired.load(Ordering::Relaxed)
    }

    fn has_failed(&self) -> bool {
        self.shared.failure.get().is_some()
    }

    /// Gives the broker's response, which may be a refusal. A request that times out makes the socket fail.
    pub(super) async fn call(
        &self,
        mut request: RemotingCommand,
        limit: Duration,
    ) -> Result<RemotingCommand> {
        let shared = &self.shared;
        shared.hook.sign(&mut request).map_err(error::cannot_encode)?;
        let id = request.opaque();
        let frame = EncodedFrame::from_command(request).map_err(error::cannot_encode)?;
        let round_trip = async {
            let (caller, mut response) = oneshot::channel();
            shared.queue.send(Outgoing { frame, id, caller: Some(caller) }).await.ok()?;
            // A request that was queued just as the task ended may stay in the queue, with nobody to answer it.
            if self.has_failed() { response.try_recv().ok() } else { response.await.ok() }
        };
        match timeout(limit, round_trip).await {
            Ok(Some(response)) => Ok(response),
            Ok(None) => Err(shared.failure.get_or_init(|| error::socket_closed(&shared.address)).clone()),
            Err(_) => {
                let error = error::no_answer(&shared.address);
                shared.fail(error.clone());
                Err(error)
            }
        }
    }
}

impl Drop for OwnSocket {
    fn drop(&mut self) {
        self.shared.stop.notify_one();
    }
}

impl Shared {
    fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.stop.notify_one();
    }

    async fn serve<S: AsyncRead + AsyncWrite>(
        &self,
        connecting: impl Future<Output = Result<S>>,
        queued: &mut mpsc::Receiver<Outgoing>,
        pending: &Pending,
    ) -> Result<Infallible> {
        let (reader, writer) = tokio::io::split(connecting.await?);
        let Err(source) =
            tokio::try_join!(self.read_frames(reader, pending), write_frames(writer, queued, pending));
        Err(error::own_socket_ended(&self.address, source))
    }

    async fn read_frames(
        &self,
        mut reader: impl AsyncRead + Unpin,
        pending: &Pending,
    ) -> io::Result<Infallible> {
        let mut unread = BytesMut::new();
        loop {
            while let Some(command) =
                RemotingCommand::decode_with_max_frame_bytes(&mut unread, MAX_FRAME_BYTES)
                    .map_err(io::Error::other)?
            {
                if !command.is_response_type() {
                    self.handle_request(&command)?;
                    continue;
                }
                if error::is_go_away(command.code()) {
                    self.is_retired.store(true, Ordering::Relaxed);
                }
                if let Some(caller) = pending.lock().remove(&command.opaque()) {
                    // The caller may have given up.
                    let _ = caller.send(command);
                }
            }
            unread.reserve(READ_BUFFER_BYTES);
            if reader.read_buf(&mut unread).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// A broker sends notices, and passes on the questions of admin tools. Those are refused, so that no tool waits.
    fn handle_request(&self, request: &RemotingCommand) -> io::Result<()> {
        self.hook.handle_check(&self.address, request);
        if self.hook.handle_notice(request) || request.is_oneway_rpc() {
            return Ok(());
        }
        let id = request.opaque();
        let refusal =
            RemotingCommand::create_response_command_with_code(ResponseCode::RequestCodeNotSupported);
        let frame = EncodedFrame::from_command(refusal.set_opaque(id)).map_err(io::Error::other)?;
        // Reading must not wait for writing, so the refusal is dropped if the queue is full.
        let _ = self.queue.try_send(Outgoing { frame, id, caller: None });
        Ok(())
    }
}

async fn write_frames(
    writer: impl AsyncWrite + Unpin,
    queued: &mut mpsc::Receiver<Outgoing>,
    pending: &Pending,
) -> io::Result<Infallible> {
    let mut writer = BufWriter::new(writer);
    loop {
        if queued.is_empty() {
            writer.flush().await?;
        }
        let Outgoing { frame, id, caller } = queued.recv().await.ok_or(io::ErrorKind::BrokenPipe)?;
        if let Some(caller) = caller {
            if caller.is_closed() {
                continue;
            }
            pending.lock().insert(id, caller);
        }
        for segment in frame.segments() {
            writer.write_all(segment).await?;
        }
    }
}

async fn connect(config: &Config, address: &str) -> Result<Either<TlsStream<TcpStream>, TcpStream>> {
    // The files are read for each socket, so that renewed certificates are used. They were usable at start-up, so a
    // failure here is taken for a renewal in progress.
    let tls = config.name_servers.tls().map(|tls| rustls_config(tls, config.settings.backend()));
    let tls = tls.transpose().map_err(|why| error::unreachable(address, why))?;
    let handshake = async {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = tls else { return Ok(Either::Right(stream)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(tls).connect(name, stream).await.map(Either::Left)
    };
    let connected = timeout(CONNECT_TIMEOUT, handshake).await.map_err(|_| error::no_answer(address))?;
    connected.map_err(|why| error::handshake(address, why))
}

#[cfg(test)]
mod tests {
    use anymq_core::ErrorKind;
    use futures::FutureExt;
    use rocketmq_protocol::code::request_code::RequestCode;
    use tokio::io::DuplexStream;

    use super::{super::request::Request, *};

    const PATIENCE: Duration = Duration::from_secs(60);

    /// The far end of a socket, over a pipe in memory.
    struct Peer(DuplexStream);

    impl Peer {
        async fn read(&mut self) -> RemotingCommand {
            let mut unread = BytesMut::new();
            loop {
                unread.extend([self.0.read_u8().await.unwrap()]);
                let decoded = RemotingCommand::decode_with_max_frame_bytes(&mut unread, MAX_FRAME_BYTES);
                if let Some(command) = decoded.unwrap() {
                    return command;
                }
            }
        }

        async fn write(&mut self, command: RemotingCommand) {
            self.0.write_all(&EncodedFrame::from_command(command).unwrap().into_bytes()).await.unwrap();
        }

        async fn echo(&mut self, request: RemotingCommand) {
            self.write(request.mark_response_type()).await;
        }
    }

    fn pair() -> (OwnSocket, Peer) {
        // The pipe is smaller than a frame, so each frame arrives in pieces.
        let (near, far) = tokio::io::duplex(16);
        let (socket, task) = OwnSocket::over(async { Ok(near) }, &"broker:1".into(), Arc::default());
        tokio::spawn(task);
        (socket, Peer(far))
    }

    fn request(body: &'static str) -> RemotingCommand {
        Request::new(RequestCode::HeartBeat).with_body(body).into_command()
    }

    #[tokio::test(start_paused = true)]
    async fn responses_reach_their_callers_in_any_order() {
        let (socket, mut peer) = pair();
        let answer_backwards = async {
            let first = peer.read().await;
            let second = peer.read().await;
            peer.echo(second).await;
            peer.echo(first).await;
        };
        let (a, b, ()) = tokio::join!(
            socket.call(request("a"), PATIENCE),
            socket.call(request("b"), PATIENCE),
            answer_backwards
        );
        assert_eq!(a.unwrap().body().unwrap(), "a");
        assert_eq!(b.unwrap().body().unwrap(), "b");
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_was_given_up_in_the_queue_is_not_written() {
        let (socket, mut peer) = pair();
        assert!(socket.call(request("given up"), PATIENCE).now_or_never().is_none());
        let answer = async {
            let first = peer.read().await;
            assert_eq!(first.body().unwrap(), "wanted");
            peer.echo(first).await;
        };
        tokio::join!(socket.call(request("wanted"), PATIENCE), answer).0.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_written_request_fails_as_maybe_stored_when_the_peer_hangs_up() {
        let (socket, mut peer) = pair();
        let hang_up = async move { drop(peer.read().await) };
        let error = tokio::join!(socket.call(request("a"), PATIENCE), hang_up).0.err().unwrap();
        assert!(error.may_be_stored() && error.message().contains("was closed"), "{error}");
        assert!(socket.has_failed());
    }

    #[tokio::test(start_paused = true)]
    async fn one_timeout_ends_the_other_requests() {
        let (socket, _peer) = pair();
        let began = tokio::time::Instant::now();
        let (short, long) =
            tokio::join!(socket.call(request("a"), PATIENCE / 10), socket.call(request("b"), PATIENCE));
        assert_eq!([short, long].map(|call| call.err().unwrap().kind()), [ErrorKind::Unavailable; 2]);
        assert!(socket.has_failed() && began.elapsed() < PATIENCE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_notice_is_passed_on_and_a_question_is_refused() {
        let (socket, mut peer) = pair();
        peer.write(Request::new(RequestCode::NotifyConsumerIdsChanged).into_command()).await;
        timeout(PATIENCE, socket.shared.hook.members_changed.notified()).await.unwrap();

        peer.write(Request::new(RequestCode::GetConsumerRunningInfo).into_command().set_opaque(7)).await;
        let refusal = peer.read().await;
        assert!(refusal.is_response_type());
        assert_eq!(refusal.opaque(), 7);
        assert_eq!(ResponseCode::from(refusal.code()), ResponseCode::RequestCodeNotSupported);
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_go_away_open_requests_end_and_new_ones_need_another_socket() {
        let (socket, mut peer) = pair();
        let send_away = async {
            let first = peer.read().await;
            let second = peer.read().await;
            let go_away = RemotingCommand::create_response_command_with_code(ResponseCode::GoAway);
            peer.write(go_away.set_opaque(first.opaque())).await;
            peer.echo(second).await;
        };
        let (_, open, ()) = tokio::join!(biased; socket.call(request("a"), PATIENCE), socket.call(request("b"), PATIENCE), send_away);
        assert_eq!(open.unwrap().body().unwrap(), "b");
        assert!(socket.is_spent());
    }

    #[tokio::test(start_paused = true)]
    async fn dropping_the_socket_closes_the_stream() {
        let (socket, mut peer) = pair();
        drop(socket);
        assert_eq!(timeout(PATIENCE, peer.0.read(&mut [0])).await.unwrap().unwrap(), 0);
    }
}
