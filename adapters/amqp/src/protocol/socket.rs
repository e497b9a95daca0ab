//! The byte stream under a connection. It adds TLS, gives lapin only frames that it can parse, and can be aborted.
//!
//! lapin polls it from a thread that it starts for each connection. Its readiness, the heartbeats and lapin's other tasks
//! come from the client's I/O thread.

use std::{
    io::{self, Read},
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use anymq_core::adapter::{IoThread, Version};
use async_rs::{Runtime, Tokio, traits::Reactor, util::RuntimeParts};
use futures::{AsyncRead, AsyncWrite, Stream};
use lapin::{
    AsyncTcpStream, Connection, ConnectionProperties,
    tcp::{AMQPUriTcpExt, TLSConfig},
    uri::AMQPUri,
};
use rustls::ClientConfig;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::frames;

const READ_BYTES: usize = 64 * 1024;

/// Set by the broker's first frame, which lapin keeps to itself. It is `None` for another product than RabbitMQ.
pub(crate) type BrokerVersion = Arc<OnceLock<Option<Version>>>;

/// Opens a connection whose socket fails as soon as `abort` is cancelled. The broker's version goes into `version`.
pub(crate) async fn connect(
    uri: AMQPUri,
    tls: Option<Arc<ClientConfig>>,
    properties: ConnectionProperties,
    abort: CancellationToken,
    io: Arc<IoThread>,
    version: BrokerVersion,
) -> lapin::Result<Connection> {
    let on_io = Tokio::default().with_handle(io.handle().clone());
    let runtime = Runtime::new(RuntimeParts::new(on_io.clone(), SocketReactor(on_io)));
    // lapin's thread owns this closure, and so keeps the I/O thread. It would panic on a timer whose runtime has ended.
    let open_socket = async move |uri: AMQPUri, _| {
        let tokio = Runtime::tokio_with_handle(io.handle().clone());
        let mut stream = uri.connect_with_config_async(TLSConfig::default(), &tokio).await?;
        if let Some(tls) = &tls {
            // A connector that is made from a whole `ClientConfig` installs no rustls provider for the process.
            stream = stream.into_rustls(&tls.clone().into(), &uri.authority.host).await?;
        }
        Ok(AsyncTcpStream::Plain(Socket { version: version.clone(), ..Socket::new(stream, abort.clone()) }))
    };
    Connection::connector(uri, runtime, open_socket, properties).await
}

type Transport = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

struct Socket {
    transport: Transport,
    abort: Pin<Box<WaitForCancellationFutureOwned>>,
    /// `consumed <= sanitized <= filled`. lapin has read the bytes up to `consumed`, those up to `sanitized` are whole
    /// frames, and those up to `filled` have come from the broker.
    buffer: Vec<u8>,
    consumed: usize,
    sanitized: usize,
    filled: usize,
    version: BrokerVersion,
}

impl Socket {
    fn new(transport: Transport, abort: CancellationToken) -> Self {
        let abort = Box::pin(abort.cancelled_owned());
        Self {
            transport,
            abort,
            buffer: Vec::new(),
            consumed: 0,
            sanitized: 0,
            filled: 0,
            version: BrokerVersion::default(),
        }
    }

    /// An error if the socket is aborted. If not, the task is woken when it is.
    fn poll_abort<T>(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        self.abort.as_mut().poll(cx).map(|()| Err(io::ErrorKind::ConnectionAborted.into()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut [u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        while this.consumed == this.sanitized {
            if this.consumed > 0 {
                this.buffer.copy_within(this.consumed..this.filled, 0);
                this.filled -= this.consumed;
                this.consumed = 0;
                this.sanitized = 0;
            }
            if this.filled == this.buffer.len() {
                this.buffer.resize(this.filled + READ_BYTES, 0);
            }
            match Pin::new(&mut this.transport).poll_read(cx, &mut this.buffer[this.filled..])? {
                Poll::Pending => return this.poll_abort(cx),
                Poll::Ready(0) => return Poll::Ready(Ok(0)),
                Poll::Ready(count) => this.filled += count,
            }
            this.sanitized = frames::sanitize(&mut this.buffer[..this.filled]);
        }
        this.version.get_or_init(|| frames::rabbitmq_version(&this.buffer[..this.sanitized]));
        let count = (&this.buffer[this.consumed..this.sanitized]).read(out)?;
        this.consumed += count;
        Poll::Ready(Ok(count))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.poll_abort::<()>(cx).is_pending() {
            ready!(Pin::new(&mut self.transport).poll_close(cx))?;
        }
        Poll::Ready(Ok(()))
    }
}

/// Tokio with [`Socket`] as its stream type, which is the only way to give lapin another stream.
#[derive(Clone, Debug)]
struct SocketReactor(Tokio);

impl Reactor for SocketReactor {
    type TcpStream = Socket;
    type Sleep = <Tokio as Reactor>::Sleep;

    /// lapin never calls this, and Tokio's cannot be reached from here: its bound on `H` is private.
    fn register<H>(&self, _: H) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Socket, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(
        &self,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        let connecting = self.0.tcp_connect_addr(address);
        async { Ok(Socket::new(AsyncTcpStream::Plain(connecting.await?), CancellationToken::new())) }
    }
}
