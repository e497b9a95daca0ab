//! What a relay does while it has the lease.

use std::{sync::Arc, time::Duration};

use anymq::{Mq, Result, now_ms};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    lease::Lease,
    pace::Pace,
    page::{MAX_PAGE_ROWS, Page, PageSize},
    report::Report,
    send::{Holds, Sent, send},
    tables::{Table, Tables},
};
use crate::sql::AnyPool;

/// How often the parked rows are looked at, to see what an operator has done.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// With very many parked rows, the pause between two reviews is this many times as long as a review.
const REVIEW_RATIO: u32 = 10;

/// What a relay has for all its life.
pub(super) struct Context {
    pub(super) mq: Mq,
    pub(super) pool: Arc<dyn AnyPool>,
    pub(super) report: Arc<Report>,
    pub(super) stop: CancellationToken,
}

pub(super) struct Leader<'a> {
    cx: &'a Context,
    lease: &'a Lease<'a>,
    tables: Tables<'a>,
    holds: Holds,
    page_size: PageSize,
    review_at: Instant,
}

impl<'a> Leader<'a> {
    pub(super) fn new(cx: &'a Context, lease: &'a Lease<'a>) -> Self {
        Self {
            cx,
            lease,
            tables: Tables { pool: &*cx.pool, mq: &cx.mq },
            holds: Holds::default(),
            page_size: PageSize::new(),
            review_at: Instant::now(),
        }
    }

    /// Ends at the stop, or at the first failure.
    pub(super) async fn run(mut self, pace: &mut Pace) -> Result<()> {
        while !self.cx.stop.is_cancelled() {
            if Instant::now() >= self.review_at {
                self.review().await?;
            }
            let page = self.tables.read(self.page_size.rows()).await?;
            let is_idle = page.entries.is_empty();
            self.drain(page).await?;
            self.cx.report.succeed();
            if is_idle {
                self.cx.stop.run_until_cancelled(pace.wait(self.review_at)).await;
            } else {
                pace.note_rows();
            }
        }
        Ok(())
    }

    /// Publishes a page, and those behind it for as long as they are full. While the broker has one, the one before it is
    /// deleted and the one after it is read.
    async fn drain(&mut self, mut page: Page) -> Result<()> {
        let mut confirmed = Vec::new();
        loop {
            self.cx
                .report
                .set_oldest(page.entries.first().map_or(Duration::ZERO, |entry| age(entry.created_at_ms)));
            self.page_size.adapt_to(&page);
            let goes_on = page.is_full && Instant::now() < self.review_at && !self.cx.stop.is_cancelled();
            let reading = async {
                let deleting = self.tables.delete(Table::Outbox, &confirmed);
                if !goes_on {
                    return deleting.await.map(|()| None);
                }
                let (deleted, next) =
                    tokio::join!(deleting, self.tables.read_behind(&page, self.page_size.rows()));
                let next = deleted.and(next)?;
                Ok((!self.tables.has_late_row(&page).await?).then_some(next))
            };
            let (sent, next) = tokio::join!(self.send(&page), reading);
            let sent = sent?;
            let next = self.tables.park(&sent.stopped, self.lease.holder()).await.and(next);
            self.hold(&sent);
            confirmed = sent.confirmed;
            match next {
                Ok(Some(next)) if sent.outage.is_none() => page = next,
                _ => {
                    self.tables.delete(Table::Outbox, &confirmed).await?;
                    return sent.outage.map_or(next.map(drop), Err);
                }
            }
        }
    }

    /// Finds out which keys are held, and publishes the rows of those that are due.
    async fn review(&mut self) -> Result<()> {
        let began = Instant::now();
        let keys = self.tables.parked_keys().await?;
        let pause = REVIEW_INTERVAL.max(REVIEW_RATIO * began.elapsed());
        let failed = keys.iter().map(|key| key.failed).sum();
        self.cx.report.set_parked(failed, keys.iter().map(|key| key.rows).sum::<i64>() - failed);
        self.holds.keys = keys.iter().filter(|key| !key.is_due).map(|key| key.hash).collect();

        let due: Vec<_> = keys.iter().filter(|key| key.is_due).map(|key| key.hash).collect();
        // A key that an operator has asked for is tried at once. Without that, a refusal is as old as its first parked row.
        if keys.iter().any(|key| key.is_requested) {
            self.holds.topics.clear();
        }
        let began = Instant::now();
        for some in due.chunks(MAX_PAGE_ROWS) {
            self.release(some.to_vec()).await?;
        }
        // The outbox gets at least as much time as the retries have had.
        self.review_at = Instant::now() + pause.max(began.elapsed());
        Ok(())
    }

    /// Publishes these keys' rows from `anymq_outbox_parked`, until each has none left or is held again.
    async fn release(&mut self, mut keys: Vec<i64>) -> Result<()> {
        while !keys.is_empty() {
            let page = self.tables.read_parked(&keys, self.page_size.rows()).await?;
            self.page_size.adapt_to(&page);
            let sent = self.send(&page).await?;
            self.tables.delete(Table::Parked, &sent.confirmed).await?;
            self.tables.park_again(&sent.stopped).await?;
            self.hold(&sent);
            sent.outage.map_or(Ok(()), Err)?;
            keys.retain(|key| page.is_full && !self.holds.keys.contains(key));
        }
        Ok(())
    }

    async fn send(&self, page: &Page) -> Result<Sent> {
        self.lease.check()?;
        let sent = send(&self.cx.mq, page, &self.holds).await;
        self.cx.report.count_relayed(sent.confirmed.len());
        Ok(sent)
    }

    fn hold(&mut self, sent: &Sent) {
        self.holds.keys.extend(sent.stopped.iter().map(|row| row.key_hash));
        for (topic, error) in &sent.refused_topics {
            self.holds.topics.insert(topic.clone(), (error.clone(), Instant::now()));
        }
        let mut failures = sent.stopped.iter().filter_map(|row| row.failure.as_ref());
        if let Some(first) = failures.next() {
            tracing::warn!(
                rows = 1 + failures.count(),
                error = format_args!("{:.500}", first.error.message()),
                "the outbox has parked what cannot be published; see `anymq outbox parked`"
            );
        }
    }
}

fn age(created_at_ms: u64) -> Duration {
    Duration::from_millis(now_ms().saturating_sub(created_at_ms))
}
