//! The byte stream under a connection. It gives the client only frames that it can parse, and it can be cut.

use std::{
    io::{self, Read},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use async_rs::{Runtime, Tokio, traits::Reactor, util::RuntimeParts};
use futures::{AsyncRead, AsyncWrite, Stream};
use lapin::{
    AsyncTcpStream, Connection, ConnectionProperties,
    tcp::{AMQPUriTcpExt, TLSConfig},
    uri::AMQPUri,
};
use rustls::ClientConfig;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::frames;

const READ_BYTES: usize = 64 * 1024;

/// Opens a connection whose socket fails as soon as `cut` is cancelled.
pub(crate) async fn connect(
    uri: AMQPUri,
    tls: Option<Arc<ClientConfig>>,
    properties: ConnectionProperties,
    cut: CancellationToken,
) -> lapin::Result<Connection> {
    let tokio = Runtime::tokio_current();
    let runtime = Runtime::new(RuntimeParts::new(Tokio::current(), SocketReactor(Tokio::current())));
    let dial = async move |uri: AMQPUri, _| {
        let mut stream = uri.connect_with_config_async(TLSConfig::default(), &tokio).await?;
        if let Some(tls) = &tls {
            stream = stream.into_rustls(&tls.clone().into(), &uri.authority.host).await?;
        }
        Ok(AsyncTcpStream::Plain(Socket::new(stream, cut.clone())))
    };
    Connection::connector(uri, runtime, dial, properties).await
}

type Transport = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

struct Socket {
    transport: Transport,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
    /// `..given` went to the client, `..mended` are whole frames, and `..filled` came from the broker.
    buffer: Vec<u8>,
    given: usize,
    mended: usize,
    filled: usize,
}

impl Socket {
    fn new(transport: Transport, cut: CancellationToken) -> Self {
        let cut = Box::pin(cut.cancelled_owned());
        Self { transport, cut, buffer: Vec::new(), given: 0, mended: 0, filled: 0 }
    }

    fn wait_unless_cut<T>(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        self.cut.as_mut().poll(cx).map(|()| Err(io::ErrorKind::ConnectionAborted.into()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut [u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        while this.given == this.mended {
            if this.given > 0 {
                this.buffer.copy_within(this.given..this.filled, 0);
                (this.filled, this.given, this.mended) = (this.filled - this.given, 0, 0);
            }
            if this.filled == this.buffer.len() {
                this.buffer.resize(this.filled + READ_BYTES, 0);
            }
            match Pin::new(&mut this.transport).poll_read(cx, &mut this.buffer[this.filled..])? {
                Poll::Pending => return this.wait_unless_cut(cx),
                Poll::Ready(0) => return Poll::Ready(Ok(0)),
                Poll::Ready(count) => this.filled += count,
            }
            this.mended = frames::mend(&mut this.buffer[..this.filled]);
        }
        let count = (&this.buffer[this.given..this.mended]).read(out)?;
        this.given += count;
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
        if self.wait_unless_cut::<()>(cx).is_pending() {
            ready!(Pin::new(&mut self.transport).poll_close(cx))?;
        }
        Poll::Ready(Ok(()))
    }
}

/// Tokio with [`Socket`] as its stream type, which is the client's one way to be given another stream.
#[derive(Clone, Debug)]
struct SocketReactor(Tokio);

impl Reactor for SocketReactor {
    type TcpStream = Socket;
    type Sleep = <Tokio as Reactor>::Sleep;

    /// The client never calls this, and Tokio's cannot be reached from here: its bound on `H` is private.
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
