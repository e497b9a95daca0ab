//! The client's two connections. Each is opened when it is needed, and again after it was lost.
//!
//! They share one I/O thread, which ends when the client is closed or dropped and the last connection has ended.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, Result, adapter::IoThread, settings::Endpoint};
use lapin::{
    Channel, ConnectionProperties,
    protocol::constants::REPLY_SUCCESS,
    uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo},
};
use tokio::{runtime::Handle, sync::Mutex, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{config::Config, error, protocol::socket};

/// How long the broker gets to answer `connection.close`. Nothing depends on the answer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// What every operation needs to reach the broker.
pub(crate) struct Client {
    pub(crate) config: Arc<Config>,
    /// For publishing alone. A broker that is short of memory or disk stops reading from a connection that publishes.
    pub(crate) publishing: Connector,
    /// For declarations, and for consumers, whose acks must get through to end such a shortage.
    pub(crate) consuming: Connector,
    pub(crate) io: Handle,
}

impl Client {
    /// Opens the consuming connection. The other is opened by the first publish.
    pub(crate) async fn connect(config: Config) -> Result<Self> {
        let config = Arc::new(config);
        let io = Arc::new(IoThread::start("anymq-amqp")?);
        let publishing = Connector::new(config.clone(), "publishing", io.clone());
        let consuming = Connector::new(config.clone(), "consuming", io.clone());
        consuming.connection().await?;
        Ok(Self { config, publishing, consuming, io: io.handle().clone() })
    }

    /// AMQP has no ping, but opening a channel is a round trip.
    pub(crate) async fn ping(&self) -> Result<()> {
        self.consuming.connection().await?.open_channel().await.map(drop)
    }

    pub(crate) async fn close(&self) {
        tokio::join!(self.publishing.close(), self.consuming.close());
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
    /// The index of the host to try next. It is locked while connecting, so that one caller connects for all.
    next_host: Mutex<usize>,
}

impl Connector {
    fn new(config: Arc<Config>, role: &'static str, io: Arc<IoThread>) -> Self {
        Self {
            config,
            role,
            closed: CancellationToken::new(),
            io: Some(io).into(),
            current: None.into(),
            next_host: Mutex::new(0),
        }
    }

    /// The connection, if it is open.
    pub(crate) fn if_open(&self) -> Option<Arc<Connection>> {
        self.current.lock().clone().filter(|connection| connection.inner.status().connected())
    }

    /// The connection. If it is not open, each host is tried once.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>> {
        let mut next_host = self.next_host.lock().await;
        let Some(io) = self.io.lock().clone() else {
            return Err(Error::new(ErrorKind::Closed, "the connection to RabbitMQ was closed"));
        };
        if let Some(connection) = self.if_open() {
            return Ok(connection);
        }
        if let Some(lost) = self.current.lock().take() {
            // Idle publishing channels may hold the lost connection for long, so its socket is closed here.
            lost.abort.token().cancel();
        }
        let hosts = self.config.address.endpoints();
        let time_per_host = self.config.settings.connect_timeout() / hosts.len() as u32;
        let mut untried = hosts.len();
        loop {
            let host = &hosts[*next_host];
            *next_host = (*next_host + 1) % hosts.len();
            untried -= 1;
            let error = match timeout(time_per_host, self.connect_to(host, io.clone())).await {
                Ok(Ok(connection)) => return Ok(self.current.lock().insert(Arc::new(connection)).clone()),
                Ok(Err(error)) => error,
                Err(_) => error::unreachable(&self.config, &format!("no answer within {time_per_host:?}")),
            };
            if untried == 0 || !error.is_temporary() {
                return Err(error);
            }
            tracing::debug!(%host, %error, "trying the next host");
        }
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

    async fn connect_to(&self, host: &Endpoint, io: Arc<IoThread>) -> Result<Connection> {
        let config = &*self.config;
        let uri = AMQPUri {
            // Our socket adds TLS. With `AMQPS`, lapin would trust the system's authorities beside `ca_file`, and
            // would install a rustls provider for the whole process.
            scheme: AMQPScheme::AMQP,
            authority: AMQPAuthority {
                userinfo: AMQPUserInfo {
                    username: config.username.clone(),
                    password: config.password.expose().into(),
                },
                host: host.host().trim_matches(['[', ']']).into(),
                port: host.port(),
            },
            vhost: config.vhost.clone(),
            query: AMQPQueryString { heartbeat: Some(config.heartbeat_seconds), ..Default::default() },
        };
        let name = format!("{} ({})", config.settings.client_name(), self.role);
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let abort = self.closed.child_token().drop_guard();
        let inner = socket::connect(uri, config.tls.clone(), properties, abort.token().clone(), io.clone())
            .await
            .map_err(|error| error::not_connected(config, host, error))?;
        Ok(Connection { inner, declared_delay_tiers: Default::default(), abort, io })
    }
}

/// One open connection. Dropping it aborts the socket, whatever state the broker is in.
pub(crate) struct Connection {
    inner: lapin::Connection,
    /// How many tiers of each queue type's delay ladder are known to exist. A new connection starts at none, since it may
    /// have reached a broker without them.
    pub(crate) declared_delay_tiers: [Mutex<u32>; 2],
    abort: DropGuard,
    io: Arc<IoThread>,
}

impl Connection {
    /// For the tasks that no handler may hold up.
    pub(crate) fn io(&self) -> &Handle {
        self.io.handle()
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
