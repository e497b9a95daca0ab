//! Following a cluster in the background: which masters were replaced, and which shunned servers answer again.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{task::JoinHandle, time::sleep};

use crate::{
    config::Config,
    protocol::{NameServers, Runtime, SocketPool, ping},
};

const INTERVAL: Duration = Duration::from_secs(1);

/// A request that times out ends its socket, which is why the watcher has sockets of its own.
const TIMEOUT: Duration = Duration::from_secs(2);

/// It stops when it is dropped.
pub(super) struct Watcher(JoinHandle<()>);

impl Watcher {
    pub(super) fn start(config: Arc<Config>, runtime: &Runtime) -> Self {
        let sockets = Arc::new(SocketPool::new(runtime));
        Self(runtime.handle().spawn(watch(config, sockets)))
    }

    pub(super) fn stop(&self) {
        self.0.abort();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn watch(config: Arc<Config>, sockets: Arc<SocketPool>) {
    let health = sockets.health();
    let name_servers = NameServers::new(&config, sockets.clone(), TIMEOUT);
    health.wait_until_cluster().await;
    let mut masters = Vec::new();
    loop {
        if let Ok(listed) = name_servers.masters().await {
            listed.iter().for_each(|master| health.note_master(&master.name, &master.address));
            masters = listed;
        }
        let servers = masters.iter().map(|master| &master.address).chain(name_servers.addresses());
        let client_id = config.settings.client_name();
        let mut pings = Vec::new();
        for address in servers {
            if health.is_shunned(address) {
                pings.push(ping(&sockets, address, client_id, INTERVAL));
            }
        }
        tokio::join!(join_all(pings), sleep(INTERVAL));
    }
}
