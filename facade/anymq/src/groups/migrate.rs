//! Moving a group's backlog and dead letters to another broker.

use std::fmt;

use anymq_core::{ErrorKind, Group, GroupSpec, QueueMessage, Resource, Result, engine::Lifecycle};
use futures::{FutureExt, future::BoxFuture};

use super::browse::Browser;
use crate::{
    Mq,
    context::{Context, bad_option},
    feed::{Ack, Feed},
    publish::new_id,
};

impl Mq {
    /// Moves a group's backlog and dead letters to the same group, and only that group, on `target`.
    ///
    /// Every property and the order of each key are kept. A message is acked here only after the target confirms it,
    /// so an interrupted migration loses nothing and can be run again. Stop the group's consumers here first. If the
    /// group is new on the target, it gets this one's `ordered` setting.
    pub fn migrate(&self, topic: &str, group: &str, target: &Mq) -> Migrate {
        Migrate {
            source: self.clone(),
            target: target.clone(),
            topic: topic.into(),
            group: group.into(),
            follow: false,
            until: std::future::pending().boxed(),
            progress: Progress { moved: Migrated::default(), report: Box::new(|_| ()) },
        }
    }
}

/// What a migration has moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Migrated {
    messages: u64,
    dead_letters: u64,
}

impl Migrated {
    /// Messages of the backlog.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Dead letters.
    pub fn dead_letters(&self) -> u64 {
        self.dead_letters
    }
}

struct Progress {
    moved: Migrated,
    report: Box<dyn FnMut(Migrated) + Send>,
}

impl Progress {
    fn add(&mut self, messages: u64, dead_letters: u64) {
        self.moved.messages += messages;
        self.moved.dead_letters += dead_letters;
        (self.report)(self.moved);
    }
}

/// A migration that runs when it is awaited.
#[must_use = "nothing is moved until this is awaited"]
pub struct Migrate {
    source: Mq,
    target: Mq,
    topic: String,
    group: String,
    follow: bool,
    until: BoxFuture<'static, ()>,
    progress: Progress,
}

impl Migrate {
    /// Goes on after the backlog is empty, for late publishers and for delayed messages as they come due.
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
        let (from, to) = (source.context(), target.context());
        let spec = own_settings(from, from.group(&topic, &group)?).await?;
        let destination =
            own_settings_or_new(to, to.group(&topic, &group)?.with_ordered(spec.ordered())).await?;
        refuse_same_broker(&source, &target, &topic).await?;
        // Browsing is refused beside a member, so nothing is moved from a group that has one.
        Browser::open(from, &spec).await?.close_after(async { Ok(()) }).await?;
        source.dead_letters(&topic, &group).move_to(&target, |letters| progress.add(0, letters)).await?;

        let route = Route { from, to, spec: &spec, destination: &destination, group: &group };
        let mut until = until.fuse();
        if !follow {
            route.move_backlog(&mut until, &mut progress).await?;
            return Ok(progress.moved);
        }
        let mut feed = Feed::open(from, spec.clone()).await?;
        let followed: Result<()> = async {
            loop {
                tokio::select! {
                    biased;
                    () = &mut until => return Ok(()),
                    page = feed.next(spec.prefetch()) => route.pass_on(page?, Ack::spend, &mut progress).await?,
                }
            }
        }
        .await;
        followed.and(feed.close().await).map(|()| progress.moved)
    }
}

struct Route<'a> {
    from: &'a Context,
    to: &'a Context,
    spec: &'a GroupSpec,
    destination: &'a GroupSpec,
    group: &'a str,
}

impl Route<'_> {
    async fn move_backlog(
        &self,
        until: &mut (impl Future<Output = ()> + Unpin),
        progress: &mut Progress,
    ) -> Result<()> {
        let browser = Browser::open(self.from, self.spec).await?;
        let pass = async {
            while (&mut *until).now_or_never().is_none()
                && let Some(page) = browser.page().await?
            {
                self.pass_on(page, |token| browser.ack(token), progress).await?;
            }
            Ok(())
        };
        browser.close_after(pass).await
    }

    /// What was meant for another group is acked, as any member would.
    async fn pass_on<A>(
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
                ours.push((message.with_only_group(Some(self.group)), token));
            }
        }
        let mut confirmed = 0;
        let sent = self.to.forward(self.destination.topic(), ours, |token| {
            confirmed += 1;
            ack(token);
        });
        let sent = sent.await;
        progress.add(confirmed, 0);
        sent
    }
}

/// The spec of an existing group, with the `ordered` setting that the broker remembers.
async fn own_settings(cx: &Context, spec: GroupSpec) -> Result<GroupSpec> {
    cx.backlog(&spec).await?;
    own_settings_or_new(cx, spec).await
}

async fn own_settings_or_new(cx: &Context, spec: GroupSpec) -> Result<GroupSpec> {
    let spec = match cx.declare(&spec).await {
        Err(error) if error.kind() == ErrorKind::Conflict => {
            let other = spec.clone().with_ordered(!spec.ordered());
            cx.declare(&other).await.map(|()| other).map_err(|_| error)?
        }
        declared => declared.map(|()| spec)?,
    };
    cx.declare_dead_letters(&spec).await.map(|()| spec)
}

/// Two addresses can name one broker, and a group that is moved onto itself never empties. A group made on the
/// target for a moment tells: the source must not have it.
async fn refuse_same_broker(source: &Mq, target: &Mq, topic: &str) -> Result<()> {
    let (from, to) = (source.context(), target.context());
    let control = from.config.topic(topic)?.control();
    if from.config.backend() != to.config.backend() || control != to.config.topic(topic)?.control() {
        return Ok(());
    }
    let probe = GroupSpec::durable(control, Group::new(&new_id().replace('-', ""))?);
    to.declare(&probe).await?;
    let seen = super::or_none(from.backlog(&probe).await);
    to.remove(Resource::Group(probe)).await?;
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
        self.run().boxed()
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
