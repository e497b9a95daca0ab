//! Moving a group's backlog, retries and dead letters to another broker.

use std::{fmt, sync::Arc};

use anymq_core::{
    ErrorKind, Group, GroupSpec, QueueMessage, Resource, Result, adapter::OptionalExt, engine::Lifecycle,
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};

use super::dead_letters::DeadLetters;
use crate::{
    browse::Browser,
    consumer::{AckHandle, ReconnectingConsumer},
    context::Context,
    error::bad_option,
    publish::new_id,
};

/// What a migration has moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Migrated {
    messages: u64,
    dead_letters: u64,
}

impl Migrated {
    /// Messages of the backlog, and scheduled retries.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Dead letters.
    pub fn dead_letters(&self) -> u64 {
        self.dead_letters
    }

    pub(super) fn plus(self, more: Self) -> Self {
        Self { messages: self.messages + more.messages, dead_letters: self.dead_letters + more.dead_letters }
    }
}

pub(super) struct Progress {
    moved: Migrated,
    pub(super) report: Box<dyn FnMut(Migrated) + Send>,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self { moved: Migrated::default(), report: Box::new(|_| ()) }
    }

    pub(super) fn add(&mut self, messages: u64, dead_letters: u64) {
        self.moved.messages += messages;
        self.moved.dead_letters += dead_letters;
        (self.report)(self.moved);
    }
}

/// A migration that runs when it is awaited.
#[must_use = "nothing is moved until this is awaited"]
pub struct Migrate {
    source: Arc<Context>,
    target: Arc<Context>,
    topic: String,
    group: String,
    follow: bool,
    until: BoxFuture<'static, ()>,
    progress: Progress,
}

impl Migrate {
    pub(crate) fn new(source: &Arc<Context>, target: &Arc<Context>, topic: &str, group: &str) -> Self {
        Self {
            source: source.clone(),
            target: target.clone(),
            topic: topic.into(),
            group: group.into(),
            follow: false,
            until: std::future::pending().boxed(),
            progress: Progress::new(),
        }
    }

    /// Goes on after the backlog is empty, for late publishers, and for delayed messages and scheduled retries as they come
    /// due.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Stops cleanly, between two batches, once `stop` is ready.
    pub fn until(self, stop: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { until: stop.boxed(), ..self }
    }

    /// Calls `report` with the totals after each batch.
    pub fn on_progress(mut self, report: impl FnMut(Migrated) + Send + 'static) -> Self {
        self.progress.report = Box::new(report);
        self
    }

    async fn run(self) -> Result<Migrated> {
        let Self { source, target, topic, group, follow, until, mut progress } = self;
        let origin = source.config().group(&topic, &group)?;
        // This fails if the group is missing, which declaring it would hide.
        source.admin.backlog(&origin).await?;
        let origin = source.admin.declare_as_stored(origin).await?;
        let destination = target.config().group(&topic, &group)?.with_ordered(origin.ordered());
        target.connection.require_for_group(&destination)?;
        let destination = target.admin.declare_as_stored(destination).await?;
        refuse_same_broker(&source, &target, &topic).await?;
        // Browsing is refused beside a member, so nothing is moved from a group that has one.
        Browser::open(&source, &origin).await?.close_after(async { Ok(()) }).await?;
        let dead_letters = DeadLetters::new(&source, &topic, &group);
        dead_letters.move_to(&target, |letters| progress.add(0, letters)).await?;

        let mut origins = vec![origin.clone()];
        if let Some(retries) = origin.retries() {
            match source.admin.backlog(&retries).await {
                Ok(_) => origins.push(retries),
                // An account may have rights to a group and its dead letters alone.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Auth) => {}
                Err(error) => return Err(error),
            }
        }
        let path = MigrationPath { source, target, origins, destination, group };
        if follow {
            path.follow(until, &mut progress).await?;
        } else {
            path.move_backlog(until, &mut progress).await?;
        }
        Ok(progress.moved)
    }
}

/// One group on two brokers.
struct MigrationPath {
    source: Arc<Context>,
    target: Arc<Context>,
    /// The group, and that of its retries if it has one. A retry keeps its count on the target's own topic, where any member
    /// finds it.
    origins: Vec<GroupSpec>,
    destination: GroupSpec,
    group: String,
}

impl MigrationPath {
    /// Moves what the group holds now.
    async fn move_backlog(&self, mut until: BoxFuture<'static, ()>, progress: &mut Progress) -> Result<()> {
        let mut is_stopped = false;
        for origin in &self.origins {
            let browser = Browser::open(&self.source, origin).await?;
            let pass = async {
                loop {
                    is_stopped = is_stopped || (&mut until).now_or_never().is_some();
                    match if is_stopped { None } else { browser.page().await? } {
                        Some(page) => self.move_page(page, |token| browser.ack(token), progress).await?,
                        None => return Result::Ok(()),
                    }
                }
            };
            browser.close_after(pass).await?;
        }
        Ok(())
    }

    /// Joins the group, and moves all that comes.
    async fn follow(&self, until: BoxFuture<'static, ()>, progress: &mut Progress) -> Result<()> {
        let mut consumers = Vec::new();
        for origin in &self.origins {
            consumers.push(ReconnectingConsumer::open(&self.source, origin.clone()).await?);
        }
        let mut outcome = self.move_all_that_comes(&mut consumers, until, progress).await;
        for consumer in &mut consumers {
            outcome = outcome.and(consumer.close().await);
        }
        outcome
    }

    async fn move_all_that_comes(
        &self,
        consumers: &mut [ReconnectingConsumer],
        until: BoxFuture<'static, ()>,
        progress: &mut Progress,
    ) -> Result<()> {
        let mut sources = Vec::new();
        for consumer in consumers {
            let pages = stream::unfold(consumer, |consumer| async move {
                Some((consumer.receive(consumer.prefetch()).await, consumer))
            });
            sources.push(Box::pin(pages));
        }
        let mut pages = stream::select_all(sources).take_until(until);
        while let Some(page) = pages.next().await {
            self.move_page(page?, AckHandle::ack, progress).await?;
        }
        Ok(())
    }

    /// What was meant for another group is acked, as any member would.
    async fn move_page<A>(
        &self,
        page: Vec<(QueueMessage, A)>,
        ack: impl Fn(A),
        progress: &mut Progress,
    ) -> Result<()> {
        let mut ours = Vec::new();
        for (message, token) in page {
            if message.only_group().is_some_and(|only| only != self.group) {
                ack(token);
            } else {
                ours.push((message.with_only_group(Some(&self.group)), token));
            }
        }
        let mut confirmed = 0;
        let sending = self.target.publisher.forward(self.destination.topic(), ours, |token| {
            confirmed += 1;
            ack(token);
        });
        let sent = sending.await;
        progress.add(confirmed, 0);
        sent
    }
}

/// Two addresses can name one broker, and a group that is moved onto itself never empties. So this makes a group on the
/// target for a moment, and checks that the source does not have it.
async fn refuse_same_broker(source: &Context, target: &Context, topic: &str) -> Result<()> {
    let control = source.config().topic(topic)?.control();
    if source.config().backend() != target.config().backend()
        || control != target.config().topic(topic)?.control()
    {
        return Ok(());
    }
    let probe = GroupSpec::durable(control, Group::new(&new_id().replace('-', ""))?);
    target.admin.declare(&probe).await?;
    let seen = source.admin.backlog(&probe).await.optional();
    target.admin.remove(Resource::Group(probe)).await?;
    match seen? {
        Some(_) => Err(bad_option(
            "the source and the target are the same broker; give the target's own configuration",
        )),
        None => Ok(()),
    }
}

impl IntoFuture for Migrate {
    type Output = Result<Migrated>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let topic = self.topic.clone();
        self.run()
            .map(move |moved| moved.map_err(|error| error.with_operation("migrate").with_topic(&topic)))
            .boxed()
    }
}

impl fmt::Debug for Migrate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Migrate")
            .field("topic", &self.topic)
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}
