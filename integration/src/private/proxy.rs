//! A loopback TCP proxy that breaks connections on demand.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};

/// Where a proxied broker sends its clients. The proxy listens there, on the broker's own port numbers.
pub(super) const PROXY_HOST: &str = "127.0.0.2";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Mode {
    #[default]
    Open,
    Stalled,
    Cut,
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    mode: Mode,
    /// Lets a connection notice a cut that was over before its task next ran.
    cuts: u64,
}

/// Passes TCP connections on to a server, until told otherwise. Dropping it closes them.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    state: watch::Sender<State>,
    /// Each open connection holds a clone.
    open: Arc<()>,
    accepted: Arc<AtomicUsize>,
    listeners: JoinSet<()>,
}

impl Proxy {
    /// Listens on a free loopback port, for the server at `target` (`host:port`).
    pub async fn start(target: &str) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        Self::serve(vec![(listener, target.to_owned())])
    }

    /// Listens on `ports` of `host`, for the same ports of 127.0.0.1.
    pub(super) async fn mirror(host: &str, ports: Vec<u16>) -> Self {
        let mut routes = Vec::new();
        for port in ports {
            let listener = TcpListener::bind((host, port)).await.expect("the reserved port is free");
            routes.push((listener, format!("127.0.0.1:{port}")));
        }
        Self::serve(routes)
    }

    fn serve(routes: Vec<(TcpListener, String)>) -> Self {
        let address = routes[0].0.local_addr().expect("a listener has an address");
        let mut proxy = Self {
            address,
            state: watch::Sender::default(),
            open: Arc::default(),
            accepted: Arc::default(),
            listeners: JoinSet::new(),
        };
        for (listener, target) in routes {
            let state = proxy.state.subscribe();
            let open = Arc::downgrade(&proxy.open);
            let count = proxy.accepted.clone();
            proxy.listeners.spawn(async move {
                let mut connections = JoinSet::new();
                loop {
                    let (client, _) = listener.accept().await.expect("the proxy can accept");
                    count.fetch_add(1, Ordering::Relaxed);
                    while connections.try_join_next().is_some() {}
                    let open = open.upgrade();
                    let target = target.clone();
                    let state = state.clone();
                    let accepted = *state.borrow();
                    if accepted.mode != Mode::Cut {
                        connections.spawn(async move {
                            let _open = open;
                            let mut cut = state.clone();
                            tokio::select! {
                                biased;
                                _ = cut.wait_for(|now| now.cuts != accepted.cuts) => {}
                                _ = relay(client, &target, state) => {}
                            }
                        });
                    }
                }
            });
        }
        proxy
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        Arc::strong_count(&self.open) - 1
    }

    /// How many connections have been made so far.
    pub fn accepted(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }

    /// Closes every connection, and each new one until [`resume`](Self::resume). Bytes held back are lost.
    pub fn cut(&self) {
        self.state.send_modify(|state| *state = State { mode: Mode::Cut, cuts: state.cuts + 1 });
    }

    /// Holds back all bytes and closes, on new connections too, until [`resume`](Self::resume).
    pub fn stall(&self) {
        self.state.send_modify(|state| state.mode = Mode::Stalled);
    }

    /// Passes traffic again, beginning with what was held back.
    pub fn resume(&self) {
        self.state.send_modify(|state| state.mode = Mode::Open);
    }
}

async fn relay(mut client: TcpStream, target: &str, state: watch::Receiver<State>) -> io::Result<()> {
    let server = TcpStream::connect(target).await;
    until_open(&state).await;
    let mut server = server?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    tokio::try_join!(copy(from_client, to_server, &state), copy(from_server, to_client, &state))?;
    Ok(())
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    state: &watch::Receiver<State>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        until_open(state).await;
        match read? {
            0 => return to.shutdown().await,
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}

async fn until_open(state: &watch::Receiver<State>) {
    // An error means that the proxy was dropped, which ends this task too.
    let _ = state.clone().wait_for(|state| state.mode == Mode::Open).await;
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    async fn proxy() -> (Proxy, TcpListener) {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        (Proxy::start(&server.local_addr().unwrap().to_string()).await, server)
    }

    async fn connect(proxy: &Proxy, server: &TcpListener) -> (TcpStream, TcpStream) {
        let mut near = TcpStream::connect(proxy.address()).await.unwrap();
        let (mut far, _) = server.accept().await.unwrap();
        near.write_u8(1).await.unwrap();
        assert_eq!(far.read_u8().await.unwrap(), 1);
        far.write_u8(2).await.unwrap();
        assert_eq!(near.read_u8().await.unwrap(), 2);
        (near, far)
    }

    #[tokio::test]
    async fn a_cut_closes_both_ends_even_when_resumed_at_once() {
        let (proxy, server) = proxy().await;
        let (mut near, mut far) = connect(&proxy, &server).await;
        assert_eq!(proxy.connections(), 1);
        proxy.cut();
        proxy.resume();
        assert!(near.read_u8().await.is_err() && far.read_u8().await.is_err());
        assert_eq!(proxy.connections(), 0);
    }

    #[tokio::test]
    async fn new_connections_are_closed_until_a_cut_is_over() {
        let (proxy, server) = proxy().await;
        proxy.cut();
        assert!(TcpStream::connect(proxy.address()).await.unwrap().read_u8().await.is_err());
        proxy.resume();
        connect(&proxy, &server).await;
    }

    #[tokio::test]
    async fn a_stall_holds_back_bytes_and_the_close_and_loses_neither() {
        let (proxy, server) = proxy().await;
        let (mut near, mut far) = connect(&proxy, &server).await;
        proxy.stall();
        near.write_all(b"held").await.unwrap();
        drop(near);
        assert!(tokio::time::timeout(Duration::from_millis(100), far.read_u8()).await.is_err());
        proxy.resume();
        let mut received = String::new();
        far.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "held");
    }
}
