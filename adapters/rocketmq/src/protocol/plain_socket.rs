//! One socket without TLS, by way of `rocketmq-client-rust`. Its tasks run on the crate's runtime.
//!
//! Two habits of that crate are worked around here:
//!
//! - After a few failed connects, a client refuses an address for 30 s. So each socket has a client of its own, which
//!   serves one address and is thrown away at its first failure.
//! - When a socket closes, the requests on it wait out their timeouts. So a waiting request checks the socket each second.

use std::{sync::Arc, time::Duration};

use anymq_core::{Result, now_ms};
use cheetah_string::CheetahString;
use futures::future::BoxFuture;
use rocketmq_client_rust::{ClientConfig, ClientRuntime, TelemetryHandle};
use rocketmq_protocol::protocol::remoting_command::RemotingCommand;
use rocketmq_runtime::{ChildServiceContext, ShutdownDeadline, TaskGroup};
use rocketmq_transport::api::{
    CachedConnectionState, OutboundRequestOutcome, OutboundRequestRejectionReason, RemotingClient,
    TransportError,
};
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};

use super::{
    hook::Hook,
    runtime::{SHUTDOWN_TIMEOUT, SocketContext},
};
use crate::error;

/// The crate refuses more than 512 open requests.
const MAX_OPEN_REQUESTS: usize = 500;

pub(super) struct PlainSocket {
    address: CheetahString,
    remoting: Arc<dyn Remoting>,
    /// Keeps the crate's `ClientRuntime` alive. Its type is hidden, since rustc would prove it `Send` anew for every
    /// future that holds a socket, which takes minutes.
    client: Arc<dyn Send + Sync>,
    client_tasks: TaskGroup,
    /// Runs the task that closes the client.
    connection_tasks: ChildServiceContext,
    open: watch::Receiver<()>,
    /// One for each open request. It is closed once the socket has failed.
    permits: Semaphore,
}

impl PlainSocket {
    /// It connects at the first request.
    pub(super) fn new(context: &SocketContext, address: &CheetahString, hook: Arc<Hook>) -> Result<Self> {
        let tasks = context.tasks.component("client");
        let client = ClientRuntime::try_new(tasks, Default::default(), TelemetryHandle::noop())
            .map_err(error::cannot_start)?;
        let settings = ClientConfig {
            // Without an address the crate would look for name servers over HTTP.
            namesrv_addr: Some(context.config.name_servers.to_string().replace(',', ";").into()),
            use_tls: false,
            tls_config: Default::default(),
            ..ClientConfig::default()
        };
        // The instance is not started: that would only add timers for producers and consumers, and it has none.
        let pooled = client.pool().get_or_create(settings, Some(hook)).map_err(error::cannot_start)?;
        let remoting =
            pooled.instance().get_mq_client_api_impl().map_err(error::cannot_start)?.get_remoting_client();
        Ok(Self {
            address: address.clone(),
            remoting,
            client_tasks: client.service_context().task_group().clone(),
            client,
            connection_tasks: context.tasks.clone(),
            open: context.open_sockets.subscribe(),
            permits: Semaphore::new(MAX_OPEN_REQUESTS),
        })
    }

    pub(super) fn has_failed(&self) -> bool {
        if self.remoting.has_closed(&self.address) {
            self.permits.close();
        }
        self.permits.is_closed()
    }

    /// Gives the broker's response, which may be a refusal. Any error means that the socket has failed.
    pub(super) async fn call(&self, request: RemotingCommand, timeout: Duration) -> Result<RemotingCommand> {
        let _permit = self.permits.acquire().await.map_err(|_| error::socket_closed(&self.address))?;
        let outcome = tokio::select! {
            biased;
            outcome = self.remoting.invoke(&self.address, request, timeout) => outcome,
            () = self.wait_for_failure() => return Err(error::socket_closed(&self.address)),
        };
        let error = match outcome {
            Ok(OutboundRequestOutcome::Response(response)) => return Ok(response),
            Ok(OutboundRequestOutcome::Rejected(rejection))
                if rejection.reason() == OutboundRequestRejectionReason::DeadlineExpired =>
            {
                error::no_answer(&self.address)
            }
            Ok(_) => error::socket_closed(&self.address),
            Err(source) => error::transport(&self.address, source),
        };
        self.permits.close();
        Err(error)
    }

    async fn wait_for_failure(&self) {
        loop {
            // All requests check on the full second, so that they wake the runtime once. None checks within 500 ms.
            sleep(Duration::from_millis(1500 - (now_ms() + 500) % 1000)).await;
            if self.has_failed() {
                return;
            }
        }
    }
}

impl Drop for PlainSocket {
    fn drop(&mut self) {
        let remoting = self.remoting.clone();
        let client_tasks = self.client_tasks.clone();
        let client = self.client.clone();
        let open = self.open.clone();
        // `ClientRuntime::shutdown` does the same, but logs a warning about an instance that was never started.
        let close = async move {
            let deadline = ShutdownDeadline::after(SHUTDOWN_TIMEOUT);
            remoting.close(deadline).await;
            client_tasks.shutdown_until(deadline).await;
            drop(client);
            drop(open);
        };
        // This fails only once the whole runtime is shut down, which ends the client too.
        let _ = self.connection_tasks.spawn_service("close", close);
    }
}

/// The crate's `RemotingClient`, which cannot be named because the crate does not export its type parameter.
trait Remoting: Send + Sync {
    fn invoke<'a>(
        &'a self,
        address: &'a CheetahString,
        command: RemotingCommand,
        timeout: Duration,
    ) -> BoxFuture<'a, Result<OutboundRequestOutcome, TransportError>>;

    fn has_closed(&self, address: &CheetahString) -> bool;

    fn close(&self, deadline: ShutdownDeadline) -> BoxFuture<'_, ()>;
}

impl<P: Clone + Send + Sync + 'static> Remoting for RemotingClient<P> {
    fn invoke<'a>(
        &'a self,
        address: &'a CheetahString,
        command: RemotingCommand,
        timeout: Duration,
    ) -> BoxFuture<'a, Result<OutboundRequestOutcome, TransportError>> {
        Box::pin(self.invoke_request(Some(address), command, timeout.as_millis() as u64))
    }

    fn has_closed(&self, address: &CheetahString) -> bool {
        matches!(self.reconcile_cached_connection(address), CachedConnectionState::UnhealthyRetired)
    }

    fn close(&self, deadline: ShutdownDeadline) -> BoxFuture<'_, ()> {
        Box::pin(async move { drop(self.shutdown_until(deadline).await) })
    }
}
