//! The client's connections. Each is opened when it is needed, and again after it was lost.
//!
//! They share one I/O thread, which ends when the client is closed or dropped and the last connection has ended.

pub(crate) mod exchanges;
mod inbox;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anymq_core::{
    Error, ErrorKind, Result,
    adapter::{IoThread, Version, rustls_config},
};
use lapin::{
    Channel, ConnectionProperties,
    protocol::constants::REPLY_SUCCESS,
    uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo},
};
use tokio::{runtime::Handle, sync::Mutex, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{
    exchanges::{DeletedExchanges, SeenExchanges},
    inbox::InboxHome,
};
use crate::{config::Config, error, mapping::MAX_PRIORITY, protocol::socket};

/// How long the broker gets to answer `connection.close`. Nothing depends on the answer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// What every operation needs to reach the broker.
pub(crate) struct Client {
    pub(crate) config: Arc<Config>,
    /// For publishing alone. A broker that is short of memory or disk stops reading from a connection that publishes.
    pub(crate) publishing: Connector,
    /// For declarations, and for consumers, whose acks must get through to end such a shortage.
    pub(crate) consuming: Connector,
    /// For requests that the broker may answer by closing the connection.
    pub(crate) probing: Connector,
    pub(crate) inbox: InboxHome,
    pub(crate) deleted_exchanges: DeletedExchanges,
    pub(crate) io: Handle,
}

impl Client {
    /// Opens the consuming connection. The others are opened when they are first needed.
    pub(crate) async fn connect(config: Config) -> Result<Self> {
        let config = Arc::new(config);
        let io = Arc::new(IoThread::start("anymq-amqp")?);
        let preferred_host = Arc::default();
        let [publishing, consuming, probing] = ["publishing", "consuming", "probing"]
            .map(|role| Connector::new(config.clone(), role, io.clone(), Arc::clone(&preferred_host)));
        consuming.connection().await?;
        let inbox = InboxHome::new(&config);
        Ok(Self {
            config,
            publishing,
            consuming,
            probing,
            inbox,
            deleted_exchanges: DeletedExchanges::default(),
            io: io.handle().clone(),
        })
    }

    /// AMQP has no ping, but opening a channel is a round trip.
    pub(crate) async fn ping(&self) -> Result<()> {
        self.consuming.connection().await?.open_channel().await.map(drop)
    }

    pub(crate) async fn close(&self) {
        tokio::join!(self.publishing.close(), self.consuming.close(), self.probing.close());
    }
}

/// Keeps one connection, and replaces it when it is asked for and has been lost.
pub(crate) struct Connector {
    config: Arc<Config>,
    /// Shown in the broker's list of connections.
    role: &'static str,
    /// Cancelling this aborts every socket, and keeps new ones from being opened.
    closed: CancellationToken,
    /// `None` once closed.
    io: parking_lot::Mutex<Option<Arc<IoThread>>>,
    current: parking_lot::Mutex<Option<Arc<Connection>>>,
    /// The index of the host to try first. A client's connections share it, since another node may not yet know what was just
    /// declared.
    preferred_host: Arc<AtomicUsize>,
    /// Held while connecting, so that one caller connects for all.
    connecting: Mutex<()>,
}

impl Connector {
    fn new(
        config: Arc<Config>,
        role: &'static str,
        io: Arc<IoThread>,
        preferred_host: Arc<AtomicUsize>,
    ) -> Self {
        Self {
            config,
            role,
            closed: CancellationToken::new(),
            io: Some(io).into(),
            current: None.into(),
            preferred_host,
            connecting: Mutex::default(),
        }
    }

    /// The connection, if it is open.
    pub(crate) fn if_open(&self) -> Option<Arc<Connection>> {
        self.current.lock().clone().filter(|connection| connection.inner.status().connected())
    }

    /// The connection. If it is not open, each host is tried once.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>> {
        let _connecting = self.connecting.lock().await;
        let Some(io) = self.io.lock().clone() else {
            return Err(Error::new(ErrorKind::Closed, "the connection to RabbitMQ was closed"));
        };
        if let Some(connection) = self.if_open() {
            return Ok(connection);
        }
        let count = self.config.address.endpoints().len();
        if let Some(lost) = self.current.lock().take() {
            // Idle publishing channels may hold the lost connection for long, so its socket is closed here.
            lost.abort.token().cancel();
            // A host that has gone silent would take the whole timeout again.
            _ = self.preferred_host.compare_exchange(lost.host, (lost.host + 1) % count, Relaxed, Relaxed);
        }
        let connection = self.connect_to_any(io).await?;
        self.preferred_host.store(connection.host, Relaxed);
        Ok(self.current.lock().insert(Arc::new(connection)).clone())
    }

    /// A refusal may be one node's alone, as when it has not joined its cluster yet. So it is given only once all have failed.
    async fn connect_to_any(&self, io: Arc<IoThread>) -> Result<Connection> {
        let hosts = self.config.address.endpoints();
        let time_per_host = self.config.settings.connect_timeout() / hosts.len() as u32;
        let no_answer = || error::unreachable(&self.config, &format!("no answer within {time_per_host:?}"));
        let first = self.preferred_host.load(Relaxed);
        let mut failure: Option<Error> = None;
        for index in (first..hosts.len()).chain(0..first) {
            let error = match timeout(time_per_host, self.connect_to(index, io.clone())).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => error,
                Err(_) => no_answer(),
            };
            tracing::debug!(host = %hosts[index], %error, "cannot connect");
            if failure.as_ref().is_none_or(Error::is_temporary) {
                failure = Some(error);
            }
        }
        Err(failure.unwrap_or_else(no_answer))
    }

    async fn close(&self) {
        if let Some(connection) = self.if_open()
            && !connection.is_blocked()
        {
            _ = timeout(CLOSE_TIMEOUT, connection.inner.close(REPLY_SUCCESS, "OK".into())).await;
        }
        self.io.lock().take();
        self.closed.cancel();
        self.current.lock().take();
    }

    async fn connect_to(&self, index: usize, io: Arc<IoThread>) -> Result<Connection> {
        let config = &*self.config;
        let host = &config.address.endpoints()[index];
        let credentials = config.credentials.get().await?;
        let (username, password) = credentials.as_password("RabbitMQ")?;
        let tls =
            config.address.tls().map(|tls| rustls_config(tls, config.settings.backend())).transpose()?;
        let uri = AMQPUri {
            // Our socket adds TLS. With `AMQPS`, lapin would trust the system's authorities beside `ca_file`, and
            // would install a rustls provider for the whole process.
            scheme: AMQPScheme::AMQP,
            authority: AMQPAuthority {
                userinfo: AMQPUserInfo { username: username.into(), password: password.expose().into() },
                host: host.host().trim_matches(['[', ']']).into(),
                port: host.port(),
            },
            vhost: config.vhost.clone(),
            query: AMQPQueryString {
                heartbeat: Some(config.heartbeat_seconds),
                channel_max: config.url_options.channel_max,
                frame_max: config.url_options.frame_max,
                ..Default::default()
            },
        };
        let name = format!("{} ({})", config.settings.client_name(), self.role);
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let abort = self.closed.child_token().drop_guard();
        let version = socket::BrokerVersion::default();
        let inner = socket::connect(uri, tls, properties, abort.token().clone(), io.clone(), version.clone())
            .await
            .map_err(|error| error::not_connected(config, host, username, error))?;
        Ok(Connection {
            inner,
            host: index,
            version: version.get().copied().flatten(),
            declared_delay_tiers: Default::default(),
            seen_exchanges: SeenExchanges::default(),
            abort,
            io,
        })
    }
}

/// One open connection. Dropping it aborts the socket, whatever state the broker is in.
pub(crate) struct Connection {
    inner: lapin::Connection,
    /// The index of its host in the URL.
    host: usize,
    pub(crate) version: Option<Version>,
    /// By priority, how many tiers of the delay ladder are known to exist. A new connection starts at none, since it may have
    /// reached a broker without them.
    pub(crate) declared_delay_tiers: Mutex<[u32; MAX_PRIORITY as usize + 1]>,
    pub(crate) seen_exchanges: SeenExchanges,
    abort: DropGuard,
    io: Arc<IoThread>,
}

impl Connection {
    /// For the tasks that no handler may hold up.
    pub(crate) fn io(&self) -> &Handle {
        self.io.handle()
    }

    /// The index of its host in the URL, while it is open.
    pub(crate) fn host(&self) -> Option<usize> {
        self.inner.status().connected().then_some(self.host)
    }

    /// A new channel. It closes when it is dropped.
    pub(crate) async fn open_channel(&self) -> Result<Channel> {
        self.inner.create_channel().await.map_err(error::failed)
    }

    /// Whether the broker has stopped reading, because it is short of memory or disk.
    pub(crate) fn is_blocked(&self) -> bool {
        self.inner.status().blocked()
    }

    pub(crate) fn frame_max(&self) -> usize {
        self.inner.configuration().frame_max() as usize
    }

    pub(crate) fn channel_max(&self) -> usize {
        self.inner.configuration().channel_max().into()
    }
}
