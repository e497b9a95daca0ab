//! Signs the requests that go out, and notices those that a broker sends.
//!
//! The client crate passes the requests of both directions to one hook. That is the only place where it shows a
//! broker's notice that the members of a group have changed.

use std::{net::SocketAddr, sync::Arc};

use rocketmq_client_rust::{AclClientRPCHook, SessionCredentials};
use rocketmq_error::SharedError;
use rocketmq_protocol::{code::request_code::RequestCode, protocol::remoting_command::RemotingCommand};
use rocketmq_transport::api::RPCHook;
use tokio::sync::Notify;

use crate::config::Config;

#[derive(Default)]
pub(super) struct Hook {
    signer: Option<AclClientRPCHook>,
    pub(super) members_changed: Notify,
}

impl Hook {
    pub(super) fn new(config: &Config) -> Arc<Self> {
        let signer = config.credentials.as_ref().map(|(access_key, secret_key)| {
            AclClientRPCHook::new(SessionCredentials::with_keys(access_key.as_str(), secret_key.expose()))
        });
        Arc::new(Self { signer, members_changed: Notify::new() })
    }

    /// Adds the access key and the signature, if there are credentials.
    pub(super) fn sign(&self, request: &mut RemotingCommand) -> Result<(), SharedError> {
        match &self.signer {
            // The signer demands the peer's address, and does not use it.
            Some(signer) => signer.do_before_request(SocketAddr::from(([0; 4], 0)), request),
            None => Ok(()),
        }
    }

    /// Acts on a broker's notice. Says whether the request was one.
    pub(super) fn handle_notice(&self, request: &RemotingCommand) -> bool {
        let is_notice = request.request_code() == RequestCode::NotifyConsumerIdsChanged;
        if is_notice {
            self.members_changed.notify_one();
        }
        is_notice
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
