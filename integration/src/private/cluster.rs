//! Drives `integration/brokers/cluster`.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    process::Command,
};

use tempfile::TempDir;

use super::{
    proxy::{PROXY_HOST, Proxy},
    script::{self, Guard},
};
use crate::Broker;

/// A real cluster, with a [`Proxy`] in front of each node. Its ports are fixed, so a second of its kind waits for it to end.
///
/// Its processes and folder go when it is dropped, or when the test's process dies. Every method panics if it cannot do its job.
#[derive(Debug)]
pub struct Cluster {
    /// It comes first, so that it is dropped before the folder and the lock.
    _guard: Guard,
    broker: Broker,
    folder: TempDir,
    proxies: BTreeMap<String, Proxy>,
    _lock: File,
}

impl Cluster {
    /// Starts one, and waits until it serves.
    pub async fn start(broker: Broker) -> Self {
        Self::start_with(broker, "").await
    }

    /// The same, with these lines added to the settings of each node that serves messages.
    pub async fn start_with(broker: Broker, settings: &str) -> Self {
        let lock = File::create(std::env::temp_dir().join(format!("anymq-{}-cluster.lock", broker.name())));
        let lock = lock.expect("the temporary folder is writable");
        let lock = tokio::task::spawn_blocking(|| lock.lock().map(|()| lock)).await;
        let lock = lock.expect("locking does not panic").expect("the file can be locked");
        let folder =
            TempDir::with_prefix(format!("anymq-{}-cluster-", broker.name())).expect("a temporary folder");
        fs::write(folder.path().join("extra.conf"), format!("{settings}\n"))
            .expect("the temporary folder is writable");
        let guard = Guard::spawn(command(broker, &folder, &["guard"]));
        let mut cluster = Self { _guard: guard, broker, folder, proxies: BTreeMap::new(), _lock: lock };
        for node in cluster.processes().await {
            let ports = cluster.run(&["ports", &node]).await;
            let ports: Vec<_> =
                ports.split_whitespace().map(|port| port.parse().expect("it is a port")).collect();
            if !ports.is_empty() {
                cluster.proxies.insert(node, Proxy::mirror(PROXY_HOST, ports).await);
            }
        }
        cluster.run(&["up"]).await;
        cluster
    }

    /// The `mq.toml` that its users would write. It ends inside the backend's table.
    pub async fn toml(&self) -> String {
        self.run(&["config"]).await
    }

    /// The nodes that serve messages.
    pub async fn nodes(&self) -> Vec<String> {
        self.run(&["nodes"]).await.lines().map(String::from).collect()
    }

    /// The same, and those that keep the cluster's metadata.
    pub async fn processes(&self) -> Vec<String> {
        let status = self.run(&["status"]).await;
        let names = status.lines().map(|line| line.split_once(':').expect("each line names a node").0);
        // RabbitMQ's nodes share that port mapper only because they share a machine.
        names.filter(|&name| name != "epmd").map(String::from).collect()
    }

    /// The nodes that serve messages and have clients.
    pub async fn nodes_in_use(&self) -> Vec<String> {
        let mut nodes = self.nodes().await;
        nodes.retain(|node| self.proxy(node).is_some_and(|proxy| proxy.connections() > 0));
        nodes
    }

    /// Gives a new topic of Pulsar's four partitions, as the other brokers with partitions do by themselves.
    pub async fn partition(&self, topic: &str) {
        if self.broker == Broker::Pulsar {
            self.run(&["ctl", "PUT", &format!("persistent/public/default/{topic}/partitions"), "4"]).await;
        }
    }

    /// The proxy of a node to which clients connect.
    pub fn proxy(&self, node: &str) -> Option<&Proxy> {
        self.proxies.get(node)
    }

    /// Runs a verb of the script, such as `["kill", node]`, and returns what it printed.
    pub async fn run(&self, args: &[&str]) -> String {
        script::run(command(self.broker, &self.folder, args)).await
    }
}

fn command(broker: Broker, folder: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/brokers/cluster"));
    command
        .arg(broker.name())
        .args(args)
        .env("ANYMQ_CLUSTER_DIR", folder.path())
        .env("ANYMQ_INSTANCE_ADVERTISE", PROXY_HOST)
        .env("ANYMQ_INSTANCE_QUICK", "1");
    command
}
