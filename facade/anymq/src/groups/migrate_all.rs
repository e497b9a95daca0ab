//! Moving every group to another broker.

use std::{fmt, sync::Arc};

use anymq_core::Result;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared, try_join_all},
};
use parking_lot::Mutex;

use super::{
    info::GroupId,
    inspect,
    listing::Listed,
    migrate::{Migrate, Migrated, Progress},
};
use crate::context::Context;

/// A migration of all groups, which runs when it is awaited. It gives what it has moved for each.
#[must_use = "nothing is moved until this is awaited"]
pub struct MigrateAll {
    source: Arc<Context>,
    target: Arc<Context>,
    follow: bool,
    until: Shared<BoxFuture<'static, ()>>,
    progress: Arc<Mutex<Progress>>,
}

impl MigrateAll {
    pub(crate) fn new(source: &Arc<Context>, target: &Arc<Context>) -> Self {
        Self {
            source: source.clone(),
            target: target.clone(),
            follow: false,
            until: std::future::pending().boxed().shared(),
            progress: Arc::new(Mutex::new(Progress::new())),
        }
    }

    /// Once all backlogs are moved, [follows](Migrate::follow) all groups at once.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Stops cleanly, between two batches, once `stop` is ready.
    pub fn until(self, stop: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { until: stop.boxed().shared(), ..self }
    }

    /// Calls `report` with the totals of all groups after each batch.
    pub fn on_progress(self, report: impl FnMut(Migrated) + Send + 'static) -> Self {
        self.progress.lock().report = Box::new(report);
        self
    }

    async fn run(self) -> Result<Listed<(GroupId, Migrated)>> {
        let groups = inspect::groups(&self.source, None).await?;
        if let Some(busy) =
            groups.items.iter().find(|group| group.members().is_some_and(|members| members > 0))
        {
            return Err(self.source.config().group(busy.id().topic(), busy.id().group())?.busy());
        }
        let mut moved = Vec::new();
        for group in &groups.items {
            if self.has_stopped() {
                break;
            }
            moved.push((group.id().clone(), self.migrate(group.id(), false).await?));
        }
        if self.follow && !self.has_stopped() {
            let later = try_join_all(moved.iter().map(|(id, _)| self.migrate(id, true))).await?;
            for ((_, total), more) in moved.iter_mut().zip(later) {
                *total = total.plus(more);
            }
        }
        Ok(Listed { items: moved, gap: groups.gap })
    }

    fn has_stopped(&self) -> bool {
        self.until.clone().now_or_never().is_some()
    }

    async fn migrate(&self, id: &GroupId, follow: bool) -> Result<Migrated> {
        let (progress, mut before) = (self.progress.clone(), Migrated::default());
        let report = move |now: Migrated| {
            progress
                .lock()
                .add(now.messages() - before.messages(), now.dead_letters() - before.dead_letters());
            before = now;
        };
        let migration = Migrate::new(&self.source, &self.target, id.topic(), id.group());
        let moved = migration.follow(follow).until(self.until.clone()).on_progress(report).await;
        moved.map_err(|error| error.context(format_args!("cannot migrate {id}")))
    }
}

impl IntoFuture for MigrateAll {
    type Output = Result<Listed<(GroupId, Migrated)>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().map(|moved| moved.map_err(|error| error.with_operation("migrate"))).boxed()
    }
}

impl fmt::Debug for MigrateAll {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MigrateAll").finish_non_exhaustive()
    }
}
