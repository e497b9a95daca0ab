//! A connection that is opened when it is needed, and again after it was lost.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, Result, settings::Endpoint};
use lapin::{
    Channel, Connection, ConnectionProperties,
    protocol::constants::REPLY_SUCCESS,
    uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo},
};
use tokio::{sync::Mutex, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{config::Config, delay::Ladder, error, socket};

/// How long a broker gets to answer a goodbye. Nothing depends on the answer.
const GOODBYE: Duration = Duration::from_secs(2);

pub(crate) struct Connector {
    config: Arc<Config>,
    role: &'static str,
    /// Cuts every socket, and keeps new ones from being opened.
    closed: CancellationToken,
    current: parking_lot::Mutex<Option<Arc<Link>>>,
    /// Whose turn it is among the hosts. The lock lets one caller connect for all.
    next_host: Mutex<usize>,
}

/// One open connection. Dropping it cuts the socket, whatever state the broker is in.
pub(crate) struct Link {
    connection: Connection,
    pub(crate) ladder: Ladder,
    cut: DropGuard,
}

impl Connector {
    pub(crate) fn new(config: Arc<Config>, role: &'static str) -> Self {
        Self {
            config,
            role,
            closed: CancellationToken::new(),
            current: None.into(),
            next_host: Mutex::new(0),
        }
    }

    /// The connection, if it is open.
    pub(crate) fn open_link(&self) -> Option<Arc<Link>> {
        self.current.lock().clone().filter(|link| link.connection.status().connected())
    }

    /// The connection. If it is not open, each host is tried once.
    pub(crate) async fn link(&self) -> Result<Arc<Link>> {
        let mut next_host = self.next_host.lock().await;
        if self.closed.is_cancelled() {
            return Err(Error::new(ErrorKind::Closed, "the connection to RabbitMQ was closed"));
        }
        if let Some(link) = self.open_link() {
            return Ok(link);
        }
        if let Some(lost) = self.current.lock().take() {
            // Idle publishing channels may keep it for long.
            lost.cut.token().cancel();
        }
        let hosts = self.config.address.endpoints();
        let patience = self.config.connect_timeout / hosts.len() as u32;
        let mut untried = hosts.len();
        loop {
            let host = &hosts[*next_host];
            *next_host = (*next_host + 1) % hosts.len();
            untried -= 1;
            let silent = |_| Err(error::unreachable(&self.config, &format!("no answer within {patience:?}")));
            match timeout(patience, self.dial(host)).await.unwrap_or_else(silent) {
                Ok(link) => return Ok(self.current.lock().insert(Arc::new(link)).clone()),
                Err(error) if untried == 0 || !error.is_temporary() => return Err(error),
                Err(error) => tracing::debug!(%host, %error, "trying the next host"),
            }
        }
    }

    pub(crate) async fn close(&self) {
        if let Some(link) = self.open_link().filter(|link| !link.is_blocked()) {
            _ = timeout(GOODBYE, link.connection.close(REPLY_SUCCESS, "OK".into())).await;
        }
        self.closed.cancel();
        self.current.lock().take();
    }

    async fn dial(&self, host: &Endpoint) -> Result<Link> {
        let config = &*self.config;
        let uri = AMQPUri {
            // The socket adds TLS, since the client would trust the system's authorities beside `ca_file`.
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
        let name = format!("{} ({})", config.client_name, self.role);
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let cut = self.closed.child_token();
        let guard = cut.clone().drop_guard();
        let connection = socket::connect(uri, config.tls.clone(), properties, cut)
            .await
            .map_err(|error| error::not_connected(config, host, error))?;
        Ok(Link { connection, ladder: Ladder::new(config.queue_type), cut: guard })
    }
}

impl Link {
    /// A new channel. It closes when it is dropped.
    pub(crate) async fn channel(&self) -> Result<Channel> {
        self.connection.create_channel().await.map_err(error::failed)
    }

    /// Whether the broker has stopped reading, because it is short of memory or disk.
    pub(crate) fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    pub(crate) fn frame_max(&self) -> usize {
        self.connection.configuration().frame_max() as usize
    }

    pub(crate) fn channel_max(&self) -> usize {
        self.connection.configuration().channel_max().into()
    }
}
