//! One socket for each address. A socket that has failed, or that its server has sent away, is replaced at the next request.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, Result};
use cheetah_string::CheetahString;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use super::{
    health::Health,
    hook::Hook,
    plain_socket::PlainSocket,
    request::{Request, Response},
    runtime::{Runtime, SocketContext},
    tls_socket::TlsSocket,
};
use crate::error;

/// How long after the first of several servers the others may answer.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct SocketPool {
    context: Arc<SocketContext>,
    hook: Arc<Hook>,
    /// `None` once the pool is closed.
    sockets: Mutex<Option<HashMap<CheetahString, Socket>>>,
}

/// Each open request holds a clone. The socket closes when the last clone is dropped.
#[derive(Clone)]
enum Socket {
    Plain(Arc<PlainSocket>),
    Tls(Arc<TlsSocket>),
}

impl Socket {
    fn is_spent(&self) -> bool {
        match self {
            Self::Plain(socket) => socket.has_failed(),
            Self::Tls(socket) => socket.is_spent(),
        }
    }
}

impl SocketPool {
    pub(crate) fn new(runtime: &Runtime) -> Self {
        let context = runtime.context.clone();
        Self { hook: Hook::new(&context.config), context, sockets: Mutex::new(Some(HashMap::new())) }
    }

    pub(crate) fn health(&self) -> &Health {
        &self.context.health
    }

    pub(crate) async fn call(&self, address: &CheetahString, request: Request) -> Result<Response> {
        let timeout = request.timeout.unwrap_or(self.context.config.request_timeout());
        let socket = self.socket(address)?;
        let exchange = async {
            match socket {
                Socket::Plain(socket) => socket.call(request.into_command(), timeout).await,
                Socket::Tls(socket) => socket.call(request.into_command(), timeout).await,
            }
        };
        let health = self.health();
        let response = tokio::select! {
            biased;
            () = health.wait_until_deposed(address), if health.is_cluster() => {
                return Err(error::unreachable(address, "another broker is the master now"));
            }
            response = exchange => response,
        };
        health.note_outcome(address, response.is_ok());
        Response::new(response?)
    }

    /// Makes a request of several servers at once, and gives a result for each. In a cluster, one that is shunned is not asked,
    /// and one that is far behind the first answer is given up and shunned.
    pub(crate) async fn ask_each<'a, S, T, F: Future<Output = Result<T>>>(
        &self,
        servers: &'a [S],
        address_of: fn(&S) -> &CheetahString,
        request: impl Fn(&'a S) -> F,
    ) -> Vec<Result<T>> {
        let health = self.health();
        let has_answer = watch::Sender::new(false);
        let (has_answer, request) = (&has_answer, &request);
        let ask = |server: &'a S| async move {
            let address = address_of(server);
            if health.is_shunned(address) {
                return Err(error::no_answer(address));
            }
            let is_late = async {
                _ = has_answer.subscribe().wait_for(|&has_answer| has_answer).await;
                sleep(STRAGGLER_WAIT).await;
            };
            tokio::select! {
                biased;
                result = request(server) => {
                    has_answer.send_modify(|has_answer| *has_answer |= !result.as_ref().is_err_and(Error::is_temporary));
                    result
                }
                () = is_late, if health.is_cluster() => {
                    health.note_outcome(address, false);
                    Err(error::no_answer(address))
                }
            }
        };
        let asking: Vec<_> = servers.iter().map(ask).collect();
        join_all(asking).await
    }

    /// Waits until a broker says, on one of these sockets, that the members of a group have changed.
    pub(crate) async fn members_changed(&self) {
        self.hook.members_changed.notified().await;
    }

    /// Refuses further requests. Each socket closes once its open requests have ended.
    pub(crate) fn close(&self) {
        self.sockets.lock().take();
    }

    fn socket(&self, address: &CheetahString) -> Result<Socket> {
        let mut sockets = self.sockets.lock();
        let Some(sockets) = sockets.as_mut() else {
            return Err(Error::new(ErrorKind::Closed, "the connection to RocketMQ was shut down"));
        };
        if let Some(socket) = sockets.get(address)
            && !socket.is_spent()
        {
            return Ok(socket.clone());
        }
        let hook = self.hook.clone();
        let socket = match self.context.config.name_servers.tls() {
            Some(tls) => Socket::Tls(Arc::new(TlsSocket::open(&self.context, tls, address, hook))),
            None => Socket::Plain(Arc::new(PlainSocket::new(&self.context, address, hook)?)),
        };
        sockets.insert(address.clone(), socket.clone());
        Ok(socket)
    }
}
