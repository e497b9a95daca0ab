//! One socket for each address. A socket that has failed, or that its server has sent away, is replaced at the next request.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anymq_core::{Error, ErrorKind, Result, adapter::Backoff};
use cheetah_string::CheetahString;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};

use super::{
    health::Health,
    hook::{Check, Hook},
    own_socket::OwnSocket,
    plain_socket::PlainSocket,
    request::{Request, Response},
    runtime::{Runtime, SocketContext},
};
use crate::error;

/// How long after the first of several servers the others may answer.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);

/// The pauses between tries of a request that a busy broker has shed.
const FIRST_BUSY_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_BUSY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct SocketPool {
    /// Whether a request that a busy broker has shed is made again.
    is_patient: bool,
    context: Arc<SocketContext>,
    hook: Arc<Hook>,
    /// `None` once the pool is closed.
    sockets: Mutex<Option<HashMap<CheetahString, Socket>>>,
}

/// Each open request holds a clone. The socket closes when the last clone is dropped.
#[derive(Clone)]
enum Socket {
    Plain(Arc<PlainSocket>),
    Own(Arc<OwnSocket>),
}

impl Socket {
    fn is_spent(&self) -> bool {
        match self {
            Self::Plain(socket) => socket.has_failed(),
            Self::Own(socket) => socket.is_spent(),
        }
    }
}

impl SocketPool {
    pub(crate) fn new(runtime: &Runtime) -> Self {
        let context = runtime.context.clone();
        Self {
            is_patient: false,
            hook: Hook::new(&context.config, None),
            context,
            sockets: Mutex::new(Some(HashMap::new())),
        }
    }

    /// For a consumer, whose failure would drop all its queues, and add a rebalance to the broker's load.
    pub(crate) fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    /// For a transactional producer. The checks that brokers send on these sockets go to `checks`.
    pub(crate) fn receiving(self, checks: mpsc::Sender<Check>) -> Self {
        Self { hook: Hook::new(&self.context.config, Some(checks)), ..self }
    }

    pub(crate) fn health(&self) -> &Health {
        &self.context.health
    }

    pub(crate) async fn call(&self, address: &CheetahString, request: Request) -> Result<Response> {
        let deadline = Instant::now() + self.context.config.request_timeout();
        let mut backoff = Backoff::new(FIRST_BUSY_PAUSE, LONGEST_BUSY_PAUSE);
        let mut request = request;
        loop {
            let again = self.is_patient.then(|| request.clone());
            match (self.call_once(address, request).await, again) {
                (Err(shed), Some(again)) if error::is_busy(&shed) && Instant::now() < deadline => {
                    request = again
                }
                (outcome, _) => return outcome,
            }
            backoff.wait().await;
        }
    }

    async fn call_once(&self, address: &CheetahString, request: Request) -> Result<Response> {
        let right = request.right();
        let timeout = request.timeout.unwrap_or(self.context.config.request_timeout());
        let socket = match self.open_socket(address) {
            Some(socket) => socket,
            None => {
                Box::pin(self.hook.read_keys()).await?;
                self.socket(address)?
            }
        };
        let began = Instant::now();
        let exchange = async {
            match socket {
                Socket::Plain(socket) => socket.call(request.into_command(), timeout).await,
                Socket::Own(socket) => socket.call(request.into_command(), timeout).await,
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
        match Response::new(response?) {
            Err(refusal) if refusal.kind() == ErrorKind::Auth => {
                let refusal =
                    refusal.context(format_args!("a request that needs the right {right} was refused"));
                Err(Box::pin(self.unless_rotated(refusal, began)).await)
            }
            outcome => outcome,
        }
    }

    /// Each request is signed, so a change of the keys shows on a socket that is open. The refusal is then worth another try.
    async fn unless_rotated(&self, refusal: Error, began: Instant) -> Error {
        match self.hook.read_keys().await {
            Ok(()) if self.hook.has_new_keys_since(began) => {
                error::unavailable("the keys for RocketMQ have changed")
            }
            Ok(()) => refusal,
            Err(unreadable) => unreadable,
        }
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

    fn open_socket(&self, address: &CheetahString) -> Option<Socket> {
        self.sockets.lock().as_ref()?.get(address).filter(|socket| !socket.is_spent()).cloned()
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
        let socket = if self.context.config.name_servers.tls().is_some() || hook.wants_checks() {
            Socket::Own(Arc::new(OwnSocket::open(&self.context, address, hook)))
        } else {
            Socket::Plain(Arc::new(PlainSocket::new(&self.context, address, hook)?))
        };
        sockets.insert(address.clone(), socket.clone());
        Ok(socket)
    }
}
