//! The handle that programs hold. Each method checks its names and hands over to the part that does the work.

use std::{fmt, sync::Arc, time::Duration};

use anymq_core::{Capabilities, Error, ErrorKind, Look, Position, QueueMessage, Result, Topic};
use tokio::{sync::OnceCell, time::timeout};

use crate::{
    calls::{Dialect, MqRemoteClient, Plain, Serve, client::Caller},
    config::MessageQueueConfig,
    context::Context,
    delivery::Subscribe,
    error::{during, shut_down},
    groups::{
        DeadLetters, Declare, GroupId, GroupInfo, GroupStatus, GroupWatch, Listed, Migrate, MigrateAll,
        backlog, declare, inspect, listing, remove,
    },
    handler::HandlerResult,
    publish::{Prepared, Publish, PublishAll, Published, publish_prepared},
    roles::{self, Need, Role},
    shutdown::Shutdown,
    topic_handle::TopicHandle,
    transactions::{Resolution, Transactions},
};

/// A connection to a broker: publish, subscribe, call and serve through it. Clones are cheap and share it.
///
/// Get one from [`MessageQueueFactory::create`](crate::MessageQueueFactory::create), and end with
/// [`shutdown`](Self::shutdown). It reconnects by itself.
#[derive(Clone)]
pub struct Mq(Arc<Inner>);

struct Inner {
    cx: Arc<Context>,
    caller: Arc<Caller>,
    shutdown_result: Arc<OnceCell<Result<()>>>,
}

/// Publishing and subscribing.
impl Mq {
    /// A handle for one topic, whose name is checked once. It creates nothing on the broker.
    pub fn topic(&self, name: &str) -> Result<TopicHandle> {
        TopicHandle::new(&self.0.cx, name).map_err(|error| error.with_operation("topic"))
    }

    /// Publishes one message, and succeeds once the broker has confirmed it.
    ///
    /// An outage is waited out until the timeout. After an error, [`Error::may_be_stored`] says whether the broker may
    /// have the message all the same. Groups that are declared later do not get it.
    pub fn publish(&self, topic: &str, message: impl Into<QueueMessage>) -> Publish {
        Publish::new(self.0.cx.publisher.clone(), self.config().topic(topic), message.into())
    }

    /// Publishes many messages without waiting for each, in order, and gives a result for each.
    ///
    /// An invalid message fails alone. Once the broker fails one, those not yet sent fail with the same error.
    pub fn publish_all(
        &self,
        topic: &str,
        messages: impl IntoIterator<Item = impl Into<QueueMessage>>,
    ) -> PublishAll {
        let messages = messages.into_iter().map(|message| Ok(message.into())).collect();
        PublishAll::new(self.0.cx.publisher.clone(), self.config().topic(topic), messages)
    }

    /// Publishes the answer to a message that has a [`reply_to`](QueueMessage::reply_to), such as that of a native RabbitMQ
    /// caller. The answer gets the request's correlation id, or else its message id.
    ///
    /// The address is taken as it is, without the prefix, and is never created. Whoever may publish the request chooses it.
    pub fn reply(&self, request: &QueueMessage, answer: impl Into<QueueMessage>) -> Publish {
        let address = match request.reply_to() {
            Some(address) if self.capabilities().native_reply_addresses() => Topic::native_reply_to(address),
            Some(address) => Topic::reply_to(address),
            None => Err(Error::new(
                ErrorKind::InvalidMessage,
                "the request has no `reply_to`; have its caller set one",
            )),
        };
        let answer =
            answer.into().with_correlation_id(request.correlation_id().unwrap_or(request.message_id()));
        Publish::new(self.0.cx.publisher.clone(), address, answer)
    }

    /// Joins a durable group, which is created if it is new. Each group gets every message; its members share them.
    ///
    /// Delivery is at least once. One `Mq` is one member: it can subscribe to a topic and group only once at a time.
    pub fn subscribe(&self, topic: &str, group: &str) -> Subscribe {
        Subscribe::new(&self.0.cx, topic, Some(group))
    }

    /// Gets a copy of every message while connected: at most once, with one attempt and no dead letters. Nothing stays
    /// on the broker afterwards.
    pub fn broadcast(&self, topic: &str) -> Subscribe {
        Subscribe::broadcast(&self.0.cx, topic)
    }
}

/// Publishing together with other work. The crate `anymq-sql` builds an outbox on the first three, for every backend.
impl Mq {
    /// Does all that [`publish`](Self::publish) does before it sends: the trace context, the middleware, the id, the times, and
    /// the checks of name and size. It needs no broker.
    pub async fn prepare(&self, topic: &str, message: impl Into<QueueMessage>) -> Result<Prepared> {
        let message = message.into();
        during("prepare", Some(topic), async {
            Prepared::new(&self.0.cx.publisher, self.config().topic(topic)?, message).await
        })
        .await
    }

    /// Checks a message that was kept since it was [prepared](Self::prepare). It runs no middleware, and keeps the trace context.
    ///
    /// What the message lacks is filled in as if it had been published at `written_ms`, in milliseconds since 1970.
    pub fn restore_prepared(&self, topic: &str, message: QueueMessage, written_ms: u64) -> Result<Prepared> {
        let restore = |topic| Prepared::restore(&self.0.cx.publisher, topic, message, written_ms);
        self.config()
            .topic(topic)
            .and_then(restore)
            .map_err(|error| error.with_operation("prepare").with_topic(topic))
    }

    /// Sends prepared messages as they are, those of each topic and key in order, and gives a result for each.
    ///
    /// Once the broker fails one, those of its topic that are not yet sent fail with the same error.
    pub async fn publish_prepared(&self, messages: &[Prepared]) -> Published {
        publish_prepared(&self.0.cx.publisher, messages).await
    }

    /// Joins a group of producers of transactional messages, which only RocketMQ has. Elsewhere it is `Unsupported`.
    ///
    /// The broker asks any member about a message that was left open, as by a crash. `check` gets that message as it was sent,
    /// and looks up what became of its work. So `group` must name one application, whose processes share their store.
    pub async fn transactions<C, F>(&self, group: &str, check: C) -> Result<Transactions>
    where
        C: Fn(QueueMessage) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult<Resolution>> + Send + 'static,
    {
        during("transactions", None, Transactions::start(&self.0.cx, group, check)).await
    }
}

/// Calls and streams.
impl Mq {
    /// A client for the servers of a topic.
    pub fn remote(&self, topic: &str) -> MqRemoteClient {
        self.remote_in_dialect(topic, Arc::new(Plain { topic: topic.into() }))
    }

    /// Answers the calls on a topic. All servers of a topic share them, as the group `default`.
    pub fn serve(&self, topic: &str) -> Serve {
        // A bad name is reported when the server starts.
        let prefixed = self.config().topic(topic).map(|topic| topic.to_string()).unwrap_or_default();
        self.serve_in_dialect(topic, Arc::new(Plain { topic: prefixed }))
    }

    /// How many of this `Mq`'s calls and streams wait for replies. At `limits.calls`, a new one waits for its turn.
    pub fn calls_in_flight(&self) -> usize {
        self.0.caller.in_flight()
    }

    pub(crate) fn remote_in_dialect(&self, topic: &str, dialect: Arc<dyn Dialect>) -> MqRemoteClient {
        MqRemoteClient::new(&self.0.caller, topic, dialect)
    }

    pub(crate) fn serve_in_dialect(&self, topic: &str, dialect: Arc<dyn Dialect>) -> Serve {
        Serve::new(&self.0.caller, topic, dialect)
    }
}

/// Looking at what the broker has under the configured prefix. None of this creates anything or takes a message, and
/// [`side_effect`](Self::side_effect) tells what else it may do.
impl Mq {
    /// The users' topics.
    pub async fn topics(&self) -> Result<Listed<String>> {
        during("topics", None, listing::topics(&self.0.cx, Topic::is_users)).await
    }

    /// The same with the topics that anymq adds, for dead letters, retries, signals and replies.
    pub async fn all_topics(&self) -> Result<Listed<String>> {
        during("topics", None, listing::topics(&self.0.cx, |_| true)).await
    }

    /// The groups of one topic, or of all, with their figures.
    pub async fn groups(&self, topic: Option<&str>) -> Result<Listed<GroupInfo>> {
        during("groups", topic, inspect::groups(&self.0.cx, topic)).await
    }

    /// The same for repeated readings, which also have rates and ages.
    pub fn watch_groups(&self, topic: Option<&str>) -> GroupWatch {
        GroupWatch::new(&self.0.cx, topic)
    }

    /// Up to `count` of the oldest messages in a group's backlog, and at most 1,000.
    pub async fn peek(&self, topic: &str, group: &str, count: usize) -> Result<Vec<QueueMessage>> {
        during("peek", Some(topic), async {
            backlog::peek(&self.0.cx, &self.config().group(topic, group)?, count).await
        })
        .await
    }

    /// What a [`peek`](Self::peek) disturbs, if anything; or what a [`status`](Self::status) does if it cannot count otherwise. A
    /// status logs that as a warning before it acts.
    pub fn side_effect(&self, look: Look) -> Option<&'static str> {
        self.0.cx.connection.backend.operations()?.side_effect(look)
    }
}

/// Looking after groups and topics.
impl Mq {
    /// Prepares a durable group without consuming: it keeps all that is published from now on.
    ///
    /// Declaring again changes nothing. A group that exists with another `ordered` setting is a `Conflict`.
    pub fn declare(&self, topic: &str, group: &str) -> Declare {
        Declare::new(&self.0.cx, topic, group)
    }

    /// Declares the groups in the configuration's `declare` tables, and gives their names.
    pub async fn declare_all(&self) -> Result<Vec<GroupId>> {
        during("declare", None, declare::all(&self.0.cx)).await
    }

    /// Moves a group to another place in its topic. What lies before that place is dropped from its backlog, and what lies after
    /// it is delivered, perhaps again. Its retries and dead letters stay.
    ///
    /// Any place but the latest needs [`Feature::Replay`](crate::Feature::Replay). A group that still has members after
    /// `timeouts.admin` is refused.
    pub async fn seek(&self, topic: &str, group: &str, to: Position) -> Result<()> {
        during("seek", Some(topic), async {
            backlog::seek(&self.0.cx, &self.config().group(topic, group)?, to).await
        })
        .await
    }

    /// Makes a dead letter of the first message in a group's backlog that has this id, and gives the letter. A group that still
    /// has members after `timeouts.admin` is refused.
    pub async fn skip(&self, topic: &str, group: &str, id: &str) -> Result<QueueMessage> {
        during("skip", Some(topic), async {
            backlog::skip(&self.0.cx, self.config().group(topic, group)?, id).await
        })
        .await
    }

    /// How many messages wait for a group, and how many scheduled retries and dead letters it has.
    pub async fn status(&self, topic: &str, group: &str) -> Result<GroupStatus> {
        during("status", Some(topic), async {
            GroupStatus::read(&self.0.cx, &self.config().group(topic, group)?).await
        })
        .await
    }

    /// The dead letters of one group.
    pub fn dead_letters(&self, topic: &str, group: &str) -> DeadLetters {
        DeadLetters::new(&self.0.cx, topic, group)
    }

    /// Moves a group's backlog, retries and dead letters to the same group, and only that group, on `target`.
    ///
    /// Every property and the order of each key are kept. A message is acked here only after the target confirms it,
    /// so an interrupted migration loses nothing and can be run again. Stop the group's consumers here first. If the
    /// group is new on the target, it gets this one's `ordered` setting.
    pub fn migrate(&self, topic: &str, group: &str, target: &Mq) -> Migrate {
        Migrate::new(&self.0.cx, &target.0.cx, topic, group)
    }

    /// [Migrates](Self::migrate) each of the [`groups`](Self::groups) in turn, and stops at the first that fails.
    pub fn migrate_all(&self, target: &Mq) -> MigrateAll {
        MigrateAll::new(&self.0.cx, &target.0.cx)
    }

    /// Deletes a group with its backlog, retries and dead letters. One that still has members after `timeouts.admin` is
    /// refused, and stays whole.
    pub async fn remove_group(&self, topic: &str, group: &str) -> Result<()> {
        during("remove_group", Some(topic), async {
            remove::group(&self.0.cx, self.config().group(topic, group)?).await
        })
        .await
    }

    /// Deletes a topic, and the control topic of its servers. Pulsar deletes an unused topic by itself, a little later.
    ///
    /// It does not look for groups. On Kafka, RocketMQ, SQLite and memory their backlogs go with the topic, even while they have members, so
    /// prefer [`remove_unused_topic`](Self::remove_unused_topic).
    pub async fn remove_topic(&self, topic: &str) -> Result<()> {
        during("remove_topic", Some(topic), async {
            remove::topic(&self.0.cx, self.config().topic(topic)?).await
        })
        .await
    }

    /// Deletes a topic, if it passes [`check_unused_topic`](Self::check_unused_topic). On Pulsar that takes `admin_url`.
    pub async fn remove_unused_topic(&self, topic: &str) -> Result<()> {
        during("remove_topic", Some(topic), remove::unused_topic(&self.0.cx, topic)).await
    }

    /// Fails with `Conflict` if a topic has groups, those that the broker lists for other clients included, and with `Config` if the listing has a
    /// [gap](Listed::gap).
    pub async fn check_unused_topic(&self, topic: &str) -> Result<()> {
        during("check_unused_topic", Some(topic), remove::check_unused(&self.0.cx, topic)).await
    }

    /// The reply inboxes that crashed processes left on the broker. A live inbox is never among them: where the broker
    /// cannot tell, its owner writes heartbeats, and it is stale after 30 s without one.
    pub async fn stale_inboxes(&self) -> Result<Vec<String>> {
        let stale = during("stale_inboxes", None, remove::stale_inboxes(&self.0.cx)).await?;
        Ok(stale.iter().map(Topic::to_string).collect())
    }

    /// Deletes the [`stale_inboxes`](Self::stale_inboxes), and gives their names.
    pub async fn prune(&self) -> Result<Vec<String>> {
        let pruned = during("prune", None, remove::prune(&self.0.cx)).await?;
        Ok(pruned.iter().map(Topic::to_string).collect())
    }
}

/// The connection itself.
impl Mq {
    pub(crate) fn new(cx: Context) -> Self {
        let cx = Arc::new(cx);
        Self(Arc::new(Inner {
            caller: Arc::new(Caller::new(cx.clone())),
            cx,
            shutdown_result: Arc::default(),
        }))
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.cx
    }

    /// The configuration that this was created from.
    pub fn config(&self) -> &MessageQueueConfig {
        self.0.cx.config()
    }

    /// What the backend can do.
    pub fn capabilities(&self) -> &Capabilities {
        &self.0.cx.connection.capabilities
    }

    /// The name that this `Mq` writes as the `producer` of its messages: `<host>-<process id>-<random>`.
    pub fn instance(&self) -> &str {
        self.0.cx.publisher.instance()
    }

    /// For a readiness probe: `Ok` when the broker answers within two seconds, every subscription, server and inbox
    /// is connected, none is stalled, and no shutdown has begun. A subscription is stalled while its prefetch is full of messages
    /// that wait for a retry, while it cannot write a dead letter or a scheduled retry, or while it cannot join its group or
    /// store its position, or while the broker refuses it.
    ///
    /// A subscription or server that has ended with an error, or by a
    /// handler's [release](crate::HandlerError::release), counts against it until its handle is dropped.
    pub async fn health(&self) -> Result<()> {
        during("health", None, self.check_health()).await
    }

    async fn check_health(&self) -> Result<()> {
        let cx = &self.0.cx;
        if cx.services.is_shutting_down() {
            return Err(shut_down());
        }
        if let Some(error) = cx.services.failure() {
            return Err(error.context("a subscription or server has ended"));
        }
        if let Some(stall) = cx.stalls.first() {
            return Err(stall);
        }
        let unavailable = |text: String| Err(Error::new(ErrorKind::Unavailable, text));
        let pinged = timeout(Duration::from_secs(2), cx.connection.backend.ping()).await;
        pinged.unwrap_or_else(|_| unavailable("the broker did not answer within 2s".into()))?;
        match cx.services.reconnecting() {
            0 => Ok(()),
            consumers => unavailable(format!("{consumers} of this Mq's consumers are still reconnecting")),
        }
    }

    /// How this set-up could lose confirmed messages, or stop, by the loss of one node, by a policy or by its version: one
    /// sentence for each way, with its mend. Each was logged as a warning when this connected.
    pub async fn cluster_risks(&self) -> Result<Vec<String>> {
        during("cluster_risks", None, self.0.cx.admin.cluster_risks()).await
    }

    /// Tries each thing that a service of this role needs of a topic, as the configured user. Nothing is created, published or
    /// consumed, so it is safe beside running services.
    pub async fn check_role(&self, topic: &str, role: Role<'_>) -> Result<Vec<Need>> {
        during("check_role", Some(topic), roles::check(&self.0.cx, topic, role)).await
    }

    /// Drains every subscription and server, ends pending calls, flushes, and disconnects.
    ///
    /// Handlers can still publish and call while they finish, this `Mq`'s own servers too. Afterwards every clone refuses work
    /// with `Closed`. A second shutdown gives the result of the first.
    ///
    /// In the task of one of this `Mq`'s handlers, it starts the shutdown and returns at once. Await it again elsewhere for the result.
    pub fn shutdown(&self) -> Shutdown {
        Shutdown::new(self.0.cx.clone(), self.0.caller.clone(), self.0.shutdown_result.clone())
    }
}

impl fmt::Debug for Mq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.cx.fmt(f)
    }
}
