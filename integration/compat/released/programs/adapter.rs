// A whole backend, as an outsider writes one on the public API of anymq-core. Its broker lives in the process and
// stores a body and text headers. It has no durability, delay, priority or replay.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use anymq_core::{
    Backend, Bytes, Capabilities, Consumer, Error, ErrorKind, Group, GroupSpec, HeaderValue, Inbound, Lease,
    MessageQueue, Outbound, QueueMessage, Receipts, Resource, Result, Settings, Token, Topic, TopicKind,
    async_trait,
    settings::{Schemes, Secret, Url},
    wire::{self, Native},
};
use anymq_testkit::{Target, conformance};
use tokio::sync::Notify;

conformance!(Target::new(OutsideBackend::default(), "backends.outside.url = 'localhost'".parse().unwrap()));

/// `[backends.outside]`
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    url: Option<Url>,
    password: Option<Secret>,
}

#[derive(Clone, Default)]
struct OutsideBackend(Arc<Mutex<Broker>>);

impl OutsideBackend {
    fn lock(&self) -> MutexGuard<'_, Broker> {
        self.0.lock().unwrap()
    }
}

#[async_trait]
impl Backend for OutsideBackend {
    fn name(&self) -> &str {
        "outside"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        let table: Table = settings.backend().parse()?;
        let url = table.url.unwrap_or_else(|| "localhost".into());
        let address = url.resolve(settings.backend(), Schemes::new("outside", 7000), None)?;
        if address.endpoints().iter().any(|endpoint| endpoint.host() != "localhost") {
            return Err(settings.backend().error("url", "must name localhost"));
        }
        if table.password.is_some_and(|password| !password.expose().is_empty()) {
            return Err(Error::new(ErrorKind::Auth, "this broker has no passwords; remove it"));
        }
        Ok(Arc::new(Connection { backend: self.clone(), create_topics: settings.create_topics() }))
    }
}

/// A message as the broker stores it.
#[derive(Clone)]
struct Record {
    body: Bytes,
    headers: Vec<(String, HeaderValue)>,
}

impl Record {
    fn of(message: &QueueMessage) -> Self {
        let mut headers = Vec::new();
        wire::encode(
            message,
            Native::default(),
            |_, value| value.as_str().is_some(),
            |name, value| headers.push((name.to_owned(), value.clone())),
        );
        Self { body: Bytes::copy_from_slice(message.body()), headers }
    }

    fn to_message(&self) -> QueueMessage {
        wire::decode(QueueMessage::new(self.body.clone()), self.headers.clone())
    }
}

#[derive(Default)]
struct Broker {
    topics: HashMap<String, Vec<Queue>>,
    next_position: u64,
}

impl Broker {
    /// A topic's queues. It creates the topic if that is allowed.
    fn open(&mut self, topic: &Topic, create_topics: bool) -> Result<&mut Vec<Queue>> {
        if !create_topics && topic.kind() == TopicKind::Plain && !self.topics.contains_key(topic.as_str()) {
            return Err(Settings::missing_topic(topic.as_str()));
        }
        Ok(self.topics.entry(topic.to_string()).or_default())
    }

    fn declare(&mut self, spec: &GroupSpec, create_topics: bool) -> Result<&mut Queue> {
        let queues = self.open(spec.topic(), create_topics)?;
        let index = queues.iter().position(|queue| queue.is(spec)).unwrap_or(queues.len());
        if index == queues.len() {
            let group = spec.group().cloned();
            queues.push(Queue { group, ordered: spec.ordered(), ..Queue::default() });
        }
        let queue = &mut queues[index];
        if queue.ordered == spec.ordered() { Ok(queue) } else { Err(spec.conflict()) }
    }

    fn existing(&mut self, spec: &GroupSpec) -> Result<&mut Queue> {
        let mut queues = self.topics.get_mut(spec.topic().as_str()).into_iter().flatten();
        queues.find(|queue| queue.is(spec)).ok_or_else(|| spec.not_found())
    }

    /// The queue of which the lease's holder is a member, and its place among the members.
    fn membership(&mut self, topic: &Topic, lease: &Lease) -> Option<(&mut Queue, usize)> {
        self.topics.get_mut(topic.as_str())?.iter_mut().find_map(|queue| {
            let index = queue.members.iter().position(|member| member.lease.id() == lease.id())?;
            Some((queue, index))
        })
    }
}

/// A group, or one broadcast subscriber.
#[derive(Default)]
struct Queue {
    group: Option<Group>,
    ordered: bool,
    waiting: BTreeMap<u64, Record>,
    members: VecDeque<Member>,
}

impl Queue {
    fn is(&self, spec: &GroupSpec) -> bool {
        self.group.is_some() && self.group.as_ref() == spec.group()
    }

    /// Members take turns. In an ordered group, only the oldest gets anything.
    fn dispatch(&mut self) {
        let active = if self.ordered { 1 } else { self.members.len() };
        while let Some(index) = self.members.iter().take(active).position(Member::has_room) {
            let Some((position, record)) = self.waiting.pop_first() else { return };
            let member = &mut self.members[index];
            member.unreceived.push_back(Inbound::new(record.to_message(), member.lease.token(position)));
            member.unacked.insert(position, record);
            member.wake.notify_one();
            if !self.ordered {
                self.members.rotate_left(index + 1);
            }
        }
    }
}

struct Member {
    lease: Lease,
    wake: Arc<Notify>,
    prefetch: usize,
    unreceived: VecDeque<Inbound>,
    unacked: BTreeMap<u64, Record>,
}

impl Member {
    fn has_room(&self) -> bool {
        self.unacked.len() < self.prefetch
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.lease.revoke();
        self.wake.notify_one();
    }
}

struct Connection {
    backend: OutsideBackend,
    create_topics: bool,
}

impl Connection {
    fn join(&self, queue: &mut Queue, spec: &GroupSpec, browsing: bool) -> Box<dyn Consumer> {
        let lease = Lease::new();
        let wake = Arc::new(Notify::new());
        queue.members.push_back(Member {
            lease: lease.clone(),
            wake: wake.clone(),
            prefetch: if browsing { usize::MAX } else { spec.prefetch() },
            unreceived: VecDeque::new(),
            unacked: BTreeMap::new(),
        });
        queue.dispatch();
        if browsing {
            // It has all that is there now, and gets nothing later.
            queue.members[0].prefetch = 0;
        }
        Box::new(Reader { backend: self.backend.clone(), topic: spec.topic().clone(), lease, wake, browsing })
    }
}

#[async_trait]
impl MessageQueue for Connection {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_sparse_acks(true)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        let mut broker = self.backend.lock();
        let topic = batch.topic();
        if topic.kind() == TopicKind::Inbox && !broker.topics.contains_key(topic.as_str()) {
            return batch.fail(&Error::new(ErrorKind::NotFound, format!("the inbox '{topic}' is gone")));
        }
        let first = broker.next_position;
        broker.next_position += batch.messages().len() as u64;
        let queues = match broker.open(topic, self.create_topics) {
            Ok(queues) => queues,
            Err(error) => return batch.fail(&error),
        };
        for queue in queues {
            queue.waiting.extend((first..).zip(batch.messages().iter().map(Record::of)));
            queue.dispatch();
        }
        vec![Ok(()); batch.messages().len()]
    }

    async fn subscribe(&self, spec: &GroupSpec) -> Result<Box<dyn Consumer>> {
        let mut broker = self.backend.lock();
        Ok(self.join(broker.declare(spec, self.create_topics)?, spec, false))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        let mut broker = self.backend.lock();
        match what {
            Resource::Topic(topic) => broker.open(topic, self.create_topics).map(drop),
            Resource::Group(spec) => broker.declare(spec, self.create_topics).map(drop),
            _ => Err(what.unsupported()),
        }
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        let mut broker = self.backend.lock();
        match what {
            Resource::Topic(topic) => drop(broker.topics.remove(topic.as_str())),
            Resource::Group(spec) => {
                if broker.existing(spec).is_ok_and(|queue| !queue.members.is_empty()) {
                    return Err(spec.busy());
                }
                if let Some(queues) = broker.topics.get_mut(spec.topic().as_str()) {
                    queues.retain(|queue| !queue.is(spec));
                }
            }
            _ => return Err(what.unsupported()),
        }
        Ok(())
    }

    async fn browse(&self, spec: &GroupSpec) -> Result<Box<dyn Consumer>> {
        let mut broker = self.backend.lock();
        let queue = broker.existing(spec)?;
        if queue.members.is_empty() { Ok(self.join(queue, spec, true)) } else { Err(spec.busy()) }
    }

    async fn backlog(&self, spec: &GroupSpec) -> Result<u64> {
        let mut broker = self.backend.lock();
        let queue = broker.existing(spec)?;
        let held: usize = queue.members.iter().map(|member| member.unacked.len()).sum();
        Ok((queue.waiting.len() + held) as u64)
    }

    async fn ping(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

struct Reader {
    backend: OutsideBackend,
    topic: Topic,
    lease: Lease,
    wake: Arc<Notify>,
    browsing: bool,
}

impl Reader {
    fn take(&self, max: usize) -> Result<Vec<Inbound>> {
        let mut broker = self.backend.lock();
        let Some((queue, index)) = broker.membership(&self.topic, &self.lease) else {
            return Err(Error::new(ErrorKind::Unavailable, "the group was removed"));
        };
        let unreceived = &mut queue.members[index].unreceived;
        Ok(unreceived.drain(..max.min(unreceived.len())).collect())
    }

    /// Gives back what was not acked.
    fn leave(&self) {
        let mut broker = self.backend.lock();
        let Some((queue, index)) = broker.membership(&self.topic, &self.lease) else { return };
        if let Some(mut member) = queue.members.remove(index) {
            queue.waiting.append(&mut member.unacked);
        }
        queue.dispatch();
        if let Some(queues) = broker.topics.get_mut(self.topic.as_str()) {
            queues.retain(|queue| queue.group.is_some() || !queue.members.is_empty());
        }
    }
}

#[async_trait]
impl Consumer for Reader {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        loop {
            let batch = self.take(max)?;
            if !batch.is_empty() || self.browsing {
                return Ok(batch);
            }
            self.wake.notified().await;
        }
    }

    fn ack(&self, token: Token) {
        let mut broker = self.backend.lock();
        if let Some((queue, index)) = broker.membership(&self.topic, token.lease()) {
            queue.members[index].unacked.remove(&token.position());
            queue.dispatch();
        }
    }

    async fn close(&self) -> Result<()> {
        self.leave();
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.leave();
    }
}
