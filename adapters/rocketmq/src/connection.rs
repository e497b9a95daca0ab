//! What publishers, consumers and admin calls of one `Mq` share.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anymq_core::{Error, ErrorKind, Result, adapter::CommitThrottle};
use cheetah_string::CheetahString;
use parking_lot::Mutex;
use rocketmq_runtime::{RuntimeConfig, RuntimeOwner, ShutdownDeadline};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use crate::{
    client::{Client, Parent, SHUTDOWN_TIMEOUT},
    config::Config,
    error,
    queue::Queue,
    request::{Request, Response},
};

pub(crate) struct Connection {
    pub(crate) config: Arc<Config>,
    /// The sockets for all but consuming.
    pub(crate) link: Link,
    /// How far consumers had got, by group, when they lost their broker. A broker that is killed forgets the commits
    /// of its last seconds.
    pub(crate) reached: Mutex<HashMap<(String, Queue), u64>>,
    /// The id under which each group was last joined. A member that lost its broker has left locks behind.
    pub(crate) member_ids: Mutex<HashMap<String, String>>,
    pub(crate) commits: CommitThrottle,
    name_servers: Vec<CheetahString>,
    /// The name server that is asked first.
    preferred: AtomicUsize,
    runtime: RuntimeOwner,
}

impl Connection {
    pub(crate) fn new(config: Config) -> Result<Self> {
        let plan = RuntimeOwner::plan(RuntimeConfig::for_parallelism("anymq-rocketmq", 2));
        let runtime = plan.map_err(error::cannot_start)?.build().map_err(error::cannot_start)?;
        let config = Arc::new(config);
        let context = runtime.root_context().component("clients");
        Ok(Self {
            link: Link::new(Arc::new(Parent {
                context,
                config: config.clone(),
                open: watch::Sender::new(()),
            })),
            member_ids: Mutex::default(),
            reached: Mutex::default(),
            commits: CommitThrottle::default(),
            name_servers: config
                .name_servers
                .endpoints()
                .iter()
                .map(|server| server.to_string().into())
                .collect(),
            preferred: AtomicUsize::new(0),
            config,
            runtime,
        })
    }

    /// Sockets for one consumer. The broker knows a member by its socket, and drops what it holds for it with that.
    pub(crate) fn own_link(&self) -> Link {
        Link::new(self.link.parent.clone())
    }

    /// Asks the first name server that answers.
    pub(crate) async fn ask(&self, request: Request) -> Result<Response> {
        let count = self.name_servers.len();
        let request = request.with_timeout(self.config.timeout / count as u32);
        let first = self.preferred.load(Ordering::Relaxed);
        let mut index = first;
        loop {
            match self.link.call(&self.name_servers[index], request.clone()).await {
                Err(error) if error.is_temporary() => {
                    index = (index + 1) % count;
                    self.preferred.store(index, Ordering::Relaxed);
                    if index == first {
                        return Err(error);
                    }
                }
                answer => return answer,
            }
        }
    }

    /// Tells every name server, since they do not tell each other. One that is down starts empty anyway.
    pub(crate) async fn tell_all(&self, request: Request) -> Result<()> {
        let calls = self.name_servers.iter().map(|server| self.link.call(server, request.clone()));
        let answers = futures::future::join_all(calls).await;
        answers.into_iter().map(|answer| answer.map(drop)).reduce(Result::or).unwrap_or(Ok(()))
    }

    pub(crate) async fn close(&self) {
        self.link.close();
        // Clients that are still open after this are cut off, with a warning from the crate.
        let _ = timeout(2 * SHUTDOWN_TIMEOUT, self.link.parent.open.closed()).await;
        self.runtime.shutdown_tasks_until(ShutdownDeadline::after(SHUTDOWN_TIMEOUT)).await;
    }
}

/// One socket per address, each replaced after it fails.
pub(crate) struct Link {
    parent: Arc<Parent>,
    /// `None` once closed.
    clients: Mutex<Option<HashMap<CheetahString, Arc<Client>>>>,
    /// Notified when a broker says that the members of a group have changed.
    pub(crate) regrouped: Arc<Notify>,
}

impl Link {
    fn new(parent: Arc<Parent>) -> Self {
        Self { parent, clients: Mutex::new(Some(HashMap::new())), regrouped: Arc::default() }
    }

    pub(crate) async fn call(&self, address: &CheetahString, request: Request) -> Result<Response> {
        let timeout = request.timeout.unwrap_or(self.parent.config.timeout);
        self.client(address)?.call(request.into_command(), timeout).await
    }

    pub(crate) fn close(&self) {
        self.clients.lock().take();
    }

    fn client(&self, address: &CheetahString) -> Result<Arc<Client>> {
        let mut clients = self.clients.lock();
        let closed = || Error::new(ErrorKind::Closed, "the connection to RocketMQ was shut down");
        let clients = clients.as_mut().ok_or_else(closed)?;
        if let Some(client) = clients.get(address).filter(|client| !client.has_failed()) {
            return Ok(client.clone());
        }
        let client = Arc::new(Client::new(&self.parent, address, self.regrouped.clone())?);
        clients.insert(address.clone(), client.clone());
        Ok(client)
    }
}
