//! The parts of one `Mq`. Each owns its state; this only puts them together.

use std::{fmt, sync::Arc};

use tokio::sync::{Mutex, RwLock};

use crate::{
    admin::Admin,
    config::MessageQueueConfig,
    connection::Connection,
    middleware::Stack,
    publish::{Identity, Publisher},
    service::Services,
    stall::Stalls,
    telemetry::Telemetry,
};

pub(crate) struct Context {
    pub(crate) connection: Arc<Connection>,
    pub(crate) publisher: Arc<Publisher>,
    pub(crate) admin: Admin,
    pub(crate) services: Arc<Services>,
    pub(crate) stalls: Stalls,
    /// Attempts under a crash limit hold it for reading, and one that must run alone holds it for writing.
    pub(crate) attempts: RwLock<()>,
    /// Members take turns in asking the broker whether others are busy, so that many of them cost no more than one.
    pub(crate) probe_turn: Mutex<()>,
    pub(crate) middleware: Stack,
    pub(crate) telemetry: Arc<Telemetry>,
}

impl Context {
    pub(crate) fn new(
        connection: Connection,
        identity: Identity,
        middleware: Stack,
        telemetry: Telemetry,
    ) -> Self {
        let connection = Arc::new(connection);
        let telemetry = Arc::new(telemetry);
        let drain_timeout = connection.config.timeouts().shutdown.get();
        Self {
            publisher: Arc::new(Publisher::new(
                connection.clone(),
                identity,
                middleware.clone(),
                telemetry.clone(),
            )),
            admin: Admin::new(connection.clone()),
            services: Arc::new(Services::new(connection.runtime.clone(), drain_timeout)),
            stalls: Stalls::new(telemetry.clone()),
            attempts: RwLock::default(),
            probe_turn: Mutex::default(),
            connection,
            middleware,
            telemetry,
        }
    }

    pub(crate) fn config(&self) -> &MessageQueueConfig {
        &self.connection.config
    }

    /// The backend's time, by which delays, expiry and deadlines are measured.
    pub(crate) fn now_ms(&self) -> u64 {
        self.connection.backend.now_ms()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.publisher.fmt(f)
    }
}
