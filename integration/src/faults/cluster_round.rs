//! One cluster, one workload, and a series of faults of single nodes.

use std::{convert::Infallible, time::Duration};

use anymq::MessageQueueFactory;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    extras::Extras,
    fault::{DELAYS, SILENCE},
    history::{Verdict, Violation},
    member::TOPIC,
    wait::PATIENCE,
    workload::{PROBE_KEYS, Workload},
};
use crate::{Broker, private::Cluster};

/// The default of `timeouts.publish`.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(30);

/// The pause after each batch and between calls. All nodes share one machine, and each of them works for every request.
const PAUSE: Duration = Duration::from_millis(300);

/// Longer than the nodes of any cluster take to give one of theirs up.
const LEAST_DOWNTIME: Duration = Duration::from_secs(12);

/// Something that goes wrong with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum NodeFault {
    /// A node gets `kill -9` while delayed messages wait
    Kill,
    /// A node's process is stopped
    Freeze,
    /// A node's connections to its clients go silent for 21 s, while the other nodes still hear it
    CutOff,
    /// A node's work is moved to the others, and then it is given a share again
    Drain,
    /// Each node in turn stops cleanly and starts again
    RollingRestart,
    /// The first address of the URL is down while a member starts
    FirstAddressDown,
}

/// A delayed message or a scheduled retry whose classic queue was down arrives up to 6 minutes after that is back.
const CLASSIC_PATIENCE: Duration = Duration::from_secs(8 * 60);

/// A plan for a run on a cluster.
#[derive(Clone, Debug)]
pub struct ClusterRound {
    /// The kind of cluster to start.
    pub broker: Broker,
    /// Picks the first node to fail, the order and timing of the faults, and the load. With an odd one, Pulsar's topic has
    /// partitions.
    pub seed: u64,
    /// Each happens once. Every other one hits a node that has clients, and the rest go round all nodes.
    pub faults: Vec<NodeFault>,
    /// The fewest confirmed messages. The faults are spread over them.
    pub messages: usize,
    /// The most messages a second.
    pub rate: u32,
    /// Whether RabbitMQ's queues are classic ones, which need only work again once their node is back.
    pub classic_queues: bool,
}

impl ClusterRound {
    /// Runs it. It tells `progress` of each fault, its node, and how long after its start everything worked again.
    pub async fn run(&self, progress: impl Fn(NodeFault, &str, Duration)) -> Verdict {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut faults = self.faults.clone();
        random.shuffle(&mut faults);
        let cluster = Cluster::start(self.broker).await;
        if !self.seed.is_multiple_of(2) {
            cluster.partition(TOPIC).await;
        }
        let toml = cluster.toml().await;
        let needs_every_node = self.classic_queues && self.broker == Broker::Amqp;
        let toml = if needs_every_node { toml.replace("quorum", "classic") } else { toml };
        let workload = Workload::start(MessageQueueFactory::new(), toml, self.seed, self.rate, PAUSE).await;
        let extras = Extras::start(workload.client()).await;
        let nodes = cluster.nodes().await;
        let mut scene = Scene { broker: self.broker, nodes, needs_every_node, cluster, workload, extras };
        scene.recovery().await;

        for (done, &fault) in faults.iter().enumerate() {
            scene.workload.reach(self.messages * (done + 1) / (faults.len() + 1)).await;
            sleep(Duration::from_millis(random.u64(..500))).await;
            let (node, time) = scene.inflict(fault, self.seed as usize + done).await;
            progress(fault, &node, time);
            scene.recovery().await;
        }
        scene.workload.reach(self.messages).await;
        scene.extras.stop().await;
        scene.workload.finish(if needs_every_node { CLASSIC_PATIENCE } else { PATIENCE }).await
    }
}

struct Scene {
    broker: Broker,
    nodes: Vec<String>,
    needs_every_node: bool,
    workload: Workload,
    extras: Extras,
    cluster: Cluster,
}

impl Scene {
    async fn recovery(&self) {
        tokio::join!(self.workload.recovery(), self.extras.recovery());
    }

    /// Returns once the cluster is whole again. Gives the node, and the time for which the load did not work.
    async fn inflict(&self, fault: NodeFault, turn: usize) -> (String, Duration) {
        for delay in DELAYS {
            self.workload.publish_delayed(delay).await;
        }
        let in_use = self.cluster.nodes_in_use().await;
        let is_aimed = turn.is_multiple_of(2) || matches!(fault, NodeFault::CutOff | NodeFault::Drain);
        let candidates = if is_aimed { in_use } else { self.cluster.processes().await };
        let node = &candidates[turn / 2 % candidates.len()];
        tracing::debug!(?fault, node, "a fault begins");
        match fault {
            NodeFault::Kill => (node.clone(), self.go_without(node, "kill").await),
            NodeFault::Freeze => (node.clone(), self.go_without(node, "freeze").await),
            NodeFault::CutOff => (node.clone(), self.cut_off(node).await),
            NodeFault::Drain => (node.clone(), self.drain(node).await),
            NodeFault::RollingRestart => ("each node".into(), self.restart_each().await),
            NodeFault::FirstAddressDown => self.start_without_first_address().await,
        }
    }

    /// Everything must work again while the node is still down.
    async fn go_without(&self, node: &str, verb: &str) -> Duration {
        self.cluster.run(&[verb, node]).await;
        let began = Instant::now();
        if self.needs_every_node {
            sleep(LEAST_DOWNTIME).await;
            self.cluster.run(&["start", node]).await;
            self.recovery().await;
            return began.elapsed();
        }
        self.recovery().await;
        let time = began.elapsed();
        sleep_until(began + LEAST_DOWNTIME).await;
        self.recovery().await;
        self.cluster.run(&["start", node]).await;
        time
    }

    /// No node takes over from one that only its clients miss, so the time counts from the end of the silence.
    async fn cut_off(&self, node: &str) -> Duration {
        let proxy = self.cluster.proxy(node).expect("it has clients");
        proxy.stall();
        sleep(SILENCE).await;
        proxy.resume();
        let began = Instant::now();
        self.recovery().await;
        began.elapsed()
    }

    /// The time counts from when the node has no work left.
    async fn drain(&self, node: &str) -> Duration {
        self.cluster.run(&["drain", node]).await;
        let began = Instant::now();
        self.recovery().await;
        let time = began.elapsed();
        self.cluster.run(&["add", node]).await;
        time
    }

    /// Gives the longest time that a publish took.
    async fn restart_each(&self) -> Duration {
        let restarts = async {
            for node in &self.nodes {
                self.cluster.run(&["stop", node]).await;
                self.cluster.run(&["start", node]).await;
            }
        };
        let mut longest = Duration::ZERO;
        tokio::select! {
            () = restarts => {}
            never = self.keep_publishing(&mut longest) => match never {},
        }
        longest
    }

    async fn keep_publishing(&self, longest: &mut Duration) -> Infallible {
        let client = self.workload.client();
        loop {
            let began = Instant::now();
            if client.publish_within(PUBLISH_TIMEOUT, PROBE_KEYS, None).await.len() < PROBE_KEYS.len() {
                client.history.violated(Violation::FailedInRollingRestart);
            }
            *longest = began.elapsed().max(*longest);
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn start_without_first_address(&self) -> (String, Duration) {
        let node = if self.broker == Broker::RocketMq { "namesrv1" } else { &self.nodes[0] };
        self.cluster.run(&["kill", node]).await;
        let began = Instant::now();
        let (visitor, _subscriptions) = self.workload.admit(&self.workload.visitor()).await;
        self.recovery().await;
        let time = began.elapsed();
        visitor.shutdown().await.expect("a member can leave");
        self.cluster.run(&["start", node]).await;
        (node.into(), time)
    }
}
