//! anymq and a broker's own client, side by side in the same failover.
//!
//! Both get the same job at the moment of the fault: publish a message for each of 32 keys, and receive them all.

use std::{collections::HashSet, process::Stdio, time::Duration};

use anymq::{Delivery, MessageQueueFactory, Mq, QueueMessage, Subscription};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    sync::watch,
    time::{Instant, timeout},
};

use super::wait::until;
use crate::{Broker, peers, private::Cluster, unique};

const KEYS: usize = 32;

/// Some clients take minutes to give a silent broker up.
const PATIENCE: Duration = Duration::from_secs(180);

/// How long each client took from a fault until its job was done.
#[derive(Clone, Debug)]
pub struct Failover {
    /// The node that failed.
    pub node: String,
    /// anymq's time.
    pub anymq: Duration,
    /// That of the broker's own client, unless it was not done after three minutes.
    pub official: Option<Duration>,
}

impl Failover {
    /// Starts both clients, and applies `verb` of the cluster's script to the first node that they use. It returns once that
    /// node is back.
    pub async fn measure(broker: Broker, cluster: &Cluster, verb: &str) -> Self {
        let (topic, toml) = (unique("failover"), cluster.toml().await);
        cluster.partition(&topic).await;
        let ours = Ours::start(&toml, &topic).await;
        let mut official = Official::start(broker, &toml, &topic);
        assert!(
            tokio::join!(ours.work("before"), official.work("before")).1.is_some(),
            "the broker's client does not work"
        );

        let node = cluster.nodes_in_use().await.remove(0);
        cluster.run(&[verb, &node]).await;
        let (anymq, official) = tokio::join!(ours.work("after"), official.work("after"));
        cluster.run(&["start", &node]).await;
        cluster.run(&["add", &node]).await;
        _ = ours.mq.shutdown().await;
        Self { node, anymq, official }
    }
}

struct Ours {
    mq: Mq,
    topic: String,
    received: watch::Receiver<HashSet<String>>,
    _subscription: Subscription,
}

impl Ours {
    async fn start(toml: &str, topic: &str) -> Self {
        let config = toml.parse().expect("the configuration is valid");
        let mq = MessageQueueFactory::new().create(&config).await.expect("the cluster is up");
        let (sender, received) = watch::channel(HashSet::new());
        let note = move |delivery: Delivery| {
            sender.send_modify(|texts| texts.extend(delivery.message().decode_text().map(String::from)));
            async { Ok(()) }
        };
        let subscription = mq.subscribe(topic, "anymq").start(note).await.expect("a member can join");
        Self { mq, topic: topic.into(), received, _subscription: subscription }
    }

    async fn work(&self, job: &str) -> Duration {
        let began = Instant::now();
        let texts: Vec<_> = (0..KEYS).map(|key| format!("anymq {job} {key}")).collect();
        until("the messages to be confirmed", async || {
            let messages = texts
                .iter()
                .enumerate()
                .map(|(key, text)| QueueMessage::text(text).with_key(key.to_string()));
            self.mq.publish_all(&self.topic, messages).await.into_result().is_ok()
        })
        .await;
        until("the messages to come", async || {
            texts.iter().all(|text| self.received.borrow().contains(text))
        })
        .await;
        began.elapsed()
    }
}

/// A program that does one job for each line of its input, and then repeats that line.
struct Official {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Official {
    fn start(broker: Broker, toml: &str, topic: &str) -> Self {
        let url = toml.lines().find_map(|line| line.strip_prefix("url = ")).expect("it has a URL");
        let mut command;
        if broker == Broker::RocketMq {
            command = Command::new("java");
            command.args(["-Drocketmq.client.logUseSlf4j=true", "-cp", &peers::rocketmq_classpath()]);
            command.arg(peers::script("RocketMqFailover.java"));
        } else {
            command = peers::python().into();
            command.arg(peers::script("failover.py")).arg(broker.name());
        }
        command
            .args([url.trim_matches('"'), topic])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut process = command.spawn().expect("the broker's client starts");
        let lines = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        Self { process, lines }
    }

    async fn work(&mut self, job: &str) -> Option<Duration> {
        let began = Instant::now();
        let input = self.process.stdin.as_mut().expect("it is piped");
        input.write_all(format!("{job}\n").as_bytes()).await.expect("the broker's client runs");
        // Some clients log to their output.
        let done = async {
            while self.lines.next_line().await.ok().flatten().expect("the broker's client runs") != job {}
        };
        timeout(PATIENCE, done).await.ok().map(|()| began.elapsed())
    }
}
