//! Signs the requests that go out, and notices those that a broker sends.
//!
//! The client crate passes the requests of both directions to one hook. That is the only place where it shows a
//! broker's notice that the members of a group have changed.

use std::{net::SocketAddr, sync::Arc, time::Instant};

use anymq_core::settings::{CredentialSource, Credentials};
use cheetah_string::CheetahString;
use parking_lot::RwLock;
use rocketmq_client_rust::{AclClientRPCHook, SessionCredentials};
use rocketmq_error::SharedError;
use rocketmq_protocol::{code::request_code::RequestCode, protocol::remoting_command::RemotingCommand};
use rocketmq_transport::api::RPCHook;
use tokio::sync::{
    Notify,
    mpsc::{self, error::TrySendError},
};

use crate::config::Config;

#[derive(Default)]
pub(super) struct Hook {
    source: Option<CredentialSource>,
    signer: RwLock<Option<Signer>>,
    pub(super) members_changed: Notify,
    checks: Option<mpsc::Sender<Check>>,
}

/// A broker's question about a half message, as it came from this address.
pub(crate) struct Check {
    pub(super) address: CheetahString,
    pub(super) request: RemotingCommand,
}

struct Signer {
    keys: Credentials,
    since: Instant,
    hook: AclClientRPCHook,
}

impl Hook {
    pub(super) fn new(config: &Config, checks: Option<mpsc::Sender<Check>>) -> Arc<Self> {
        Arc::new(Self { source: config.credentials.clone(), checks, ..Self::default() })
    }

    pub(super) fn wants_checks(&self) -> bool {
        self.checks.is_some()
    }

    /// Passes the request on, if it is a check. Reading must not wait, so one that finds no room is left for the next round.
    pub(super) fn handle_check(&self, address: &CheetahString, request: &RemotingCommand) {
        if let Some(checks) = &self.checks
            && request.request_code() == RequestCode::CheckTransactionState
            && let Err(TrySendError::Full(_)) =
                checks.try_send(Check { address: address.clone(), request: request.clone() })
        {
            tracing::warn!("RocketMQ asks about transactions faster than this process answers");
        }
    }

    /// Signs with the present keys from now on.
    pub(super) async fn read_keys(&self) -> anymq_core::Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        let keys = source.get().await?;
        let (access_key, secret_key) = keys.as_password("RocketMQ")?;
        let hook = AclClientRPCHook::new(SessionCredentials::with_keys(access_key, secret_key.expose()));
        let mut signer = self.signer.write();
        if signer.as_ref().is_none_or(|signer| signer.keys != keys) {
            *signer = Some(Signer { keys, since: Instant::now(), hook });
        }
        Ok(())
    }

    pub(super) fn has_new_keys_since(&self, time: Instant) -> bool {
        self.signer.read().as_ref().is_some_and(|signer| signer.since > time)
    }

    /// Adds the access key and the signature, if there are credentials.
    pub(super) fn sign(&self, request: &mut RemotingCommand) -> Result<(), SharedError> {
        match &*self.signer.read() {
            // The signer demands the peer's address, and does not use it.
            Some(signer) => signer.hook.do_before_request(SocketAddr::from(([0; 4], 0)), request),
            None => Ok(()),
        }
    }

    /// Acts on a broker's notice. Says whether the request was one.
    pub(super) fn handle_notice(&self, request: &RemotingCommand) -> bool {
        match request.request_code() {
            RequestCode::NotifyConsumerIdsChanged => self.members_changed.notify_one(),
            // The new offsets are in the body, which the client crate hides.
            RequestCode::ResetConsumerClientOffset => tracing::warn!(
                "a reset of a group's offsets has had no effect, since this broker leaves it to the members; stop those and \
                 reset again, or set the broker's `useServerSideResetOffset`"
            ),
            _ => return false,
        }
        true
    }
}

impl RPCHook for Hook {
    fn do_before_request(&self, _: SocketAddr, request: &mut RemotingCommand) -> Result<(), SharedError> {
        if self.handle_notice(request) { Ok(()) } else { self.sign(request) }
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
