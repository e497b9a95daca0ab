//! One socket for each address. A socket that has failed, or that its server has sent away, is replaced at the next request.

use std::{collections::HashMap, sync::Arc};

use anymq_core::{Error, ErrorKind, Result};
use cheetah_string::CheetahString;
use parking_lot::Mutex;

use super::{
    hook::Hook,
    plain_socket::PlainSocket,
    request::{Request, Response},
    runtime::{Runtime, SocketContext},
    tls_socket::TlsSocket,
};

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

    pub(crate) async fn call(&self, address: &CheetahString, request: Request) -> Result<Response> {
        let timeout = request.timeout.unwrap_or(self.context.config.request_timeout());
        let response = match self.socket(address)? {
            Socket::Plain(socket) => socket.call(request.into_command(), timeout).await?,
            Socket::Tls(socket) => socket.call(request.into_command(), timeout).await?,
        };
        Response::new(response)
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
