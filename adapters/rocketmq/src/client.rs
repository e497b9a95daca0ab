//! One socket, by way of `rocketmq-client-rust`.
//!
//! After a few failed connects that crate refuses an address for 30 s, and when a socket closes it lets the requests
//! on it run into their timeouts. So a client here serves one address, and is thrown away at its first failure.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anymq_core::{Result, now_ms, settings::Tls};
use cheetah_string::CheetahString;
use futures::future::BoxFuture;
use rocketmq_client_rust::{
    AclClientRPCHook, ClientConfig, ClientRuntime, SessionCredentials, TelemetryHandle,
};
use rocketmq_error::SharedError;
use rocketmq_protocol::{code::request_code::RequestCode, protocol::remoting_command::RemotingCommand};
use rocketmq_runtime::{ChildServiceContext, ShutdownDeadline, TaskGroup};
use rocketmq_transport::api::{
    CachedConnectionState, OutboundRequestOutcome, OutboundRequestRejectionReason, RPCHook, RemotingClient,
    TlsConfig, TransportError,
};
use tokio::sync::{Notify, Semaphore, watch};

use crate::{config::Config, error, request::Response};

/// How long the crate's tasks get to end by themselves.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(200);

/// The crate refuses more than 512 open requests.
const MAX_REQUESTS: usize = 500;

/// What all clients of one connection are made from.
pub(crate) struct Parent {
    pub(crate) context: ChildServiceContext,
    pub(crate) config: Arc<Config>,
    /// Has a receiver for every client that has not finished closing.
    pub(crate) open: watch::Sender<()>,
}

pub(crate) struct Client {
    address: CheetahString,
    remoting: Arc<dyn Remoting>,
    /// Keeps the crate's runtime. Its type is hidden, since rustc would prove it `Send` anew for every future that
    /// holds a client, which takes minutes.
    runtime: Arc<dyn Send + Sync>,
    tasks: TaskGroup,
    context: ChildServiceContext,
    open: watch::Receiver<()>,
    /// Closed once the socket has failed.
    slots: Semaphore,
}

impl Client {
    /// Connects at the first request. `regrouped` is notified when the broker says that a group's members changed.
    pub(crate) fn new(parent: &Parent, address: &CheetahString, regrouped: Arc<Notify>) -> Result<Self> {
        let Parent { context, config, open } = parent;
        let runtime =
            ClientRuntime::try_new(context.component("client"), Default::default(), TelemetryHandle::noop())
                .map_err(error::cannot_start)?;
        let settings = ClientConfig {
            // Without an address the crate would look for name servers over HTTP.
            namesrv_addr: Some(config.name_servers.to_string().replace(',', ";").into()),
            use_tls: config.name_servers.tls().is_some(),
            tls_config: config.name_servers.tls().map(tls_config).unwrap_or_default(),
            ..ClientConfig::default()
        };
        let signer = config.credentials.as_ref().map(|(access_key, secret_key)| {
            AclClientRPCHook::new(SessionCredentials::with_keys(access_key.as_str(), secret_key.expose()))
        });
        let hook = Arc::new(Hook { signer, regrouped });
        // The instance is not started: that would only add timers for producers and consumers that it never gets.
        let pooled = runtime.pool().get_or_create(settings, Some(hook)).map_err(error::cannot_start)?;
        let remoting =
            pooled.instance().get_mq_client_api_impl().map_err(error::cannot_start)?.get_remoting_client();
        let slots = Semaphore::new(MAX_REQUESTS);
        Ok(Self {
            address: address.clone(),
            remoting,
            tasks: runtime.service_context().task_group().clone(),
            runtime,
            context: context.clone(),
            open: open.subscribe(),
            slots,
        })
    }

    pub(crate) fn has_failed(&self) -> bool {
        if self.remoting.has_closed(&self.address) {
            self.slots.close();
        }
        self.slots.is_closed()
    }

    pub(crate) async fn call(&self, command: RemotingCommand, timeout: Duration) -> Result<Response> {
        let closed = || error::unreachable(&self.address, "the connection was closed");
        let _slot = self.slots.acquire().await.map_err(|_| closed())?;
        let failure = async {
            loop {
                tokio::time::sleep(until_next_look()).await;
                if self.has_failed() {
                    break;
                }
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.remoting.invoke(&self.address, command, timeout) => outcome,
            () = failure => return Err(closed()),
        };
        let error = match outcome {
            Ok(OutboundRequestOutcome::Response(response)) => return Response(response).check(),
            Ok(OutboundRequestOutcome::Rejected(rejection))
                if rejection.reason() == OutboundRequestRejectionReason::DeadlineExpired =>
            {
                error::unreachable(&self.address, "it does not answer")
            }
            Ok(_) => closed(),
            Err(source) => error::transport(&self.address, source),
        };
        self.slots.close();
        Err(error)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let (remoting, tasks) = (self.remoting.clone(), self.tasks.clone());
        let (runtime, open) = (self.runtime.clone(), self.open.clone());
        // `ClientRuntime::shutdown` does the same, and warns about an instance that was never started.
        let close = async move {
            let deadline = ShutdownDeadline::after(SHUTDOWN_TIMEOUT);
            remoting.close(deadline).await;
            tasks.shutdown_until(deadline).await;
            drop((runtime, open));
        };
        // This fails only once the whole connection is shut down, which ends the client too.
        let _ = self.context.spawn_service("close", close);
    }
}

/// A waiting request looks each second whether its socket has closed. All look at once, so that they wake the runtime once.
fn until_next_look() -> Duration {
    Duration::from_millis(1500 - (now_ms() + 500) % 1000)
}

fn tls_config(tls: &Tls) -> TlsConfig {
    // An error means that the program has installed a provider of its own.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let text = |path: &std::path::Path| path.to_string_lossy().into_owned();
    // By default the crate verifies nothing, and lets a file under /etc override these settings.
    let mut config =
        TlsConfig { enable: true, test_mode_enable: false, config_file: String::new(), ..Default::default() };
    config.client.auth_server = true;
    config.client.trust_cert_path = tls.ca_file().map(text);
    (config.client.cert_path, config.client.key_path) =
        tls.identity().map(|(cert, key)| (text(cert), text(key))).unzip();
    config
}

/// The crate's connection, whose type parameter it does not export.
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

/// Sees the requests of both directions.
struct Hook {
    signer: Option<AclClientRPCHook>,
    regrouped: Arc<Notify>,
}

impl RPCHook for Hook {
    fn do_before_request(&self, peer: SocketAddr, request: &mut RemotingCommand) -> Result<(), SharedError> {
        if request.request_code() == RequestCode::NotifyConsumerIdsChanged {
            self.regrouped.notify_one();
            return Ok(());
        }
        self.signer.as_ref().map_or(Ok(()), |signer| signer.do_before_request(peer, request))
    }

    fn do_after_response(
        &self,
        _: SocketAddr,
        _: &RemotingCommand,
        _: &mut RemotingCommand,
    ) -> Result<(), SharedError> {
        Ok(())
    }
}
