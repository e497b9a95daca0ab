//! The row that says which relay leads. It expires by the database's clock, and needs no session, so a pooler may stand between.

use std::time::Duration;

use anymq::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::sql::{AnyPool, FORMAT_VERSION, Statement};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);

/// One term. A relay that has lost the lease takes it again under another name.
pub(super) struct Lease<'a> {
    pool: &'a dyn AnyPool,
    holder: String,
    duration: Duration,
    /// It counts from before the statement that set the database's own end, so it is the earlier of the two.
    valid_until: Mutex<Instant>,
}

impl<'a> Lease<'a> {
    pub(super) fn new(pool: &'a dyn AnyPool, instance: &str, duration: Duration) -> Self {
        let holder = format!("{instance}/{:08x}", fastrand::u32(..));
        Self { pool, holder, duration, valid_until: Mutex::new(Instant::now()) }
    }

    pub(super) fn holder(&self) -> &str {
        &self.holder
    }

    /// Says whether this relay has it now.
    pub(super) async fn acquire(&self) -> Result<bool> {
        let dialect = self.pool.dialect();
        let (now, end) = (dialect.now_ms(), self.end());
        let take_over = format!(
            "UPDATE anymq_outbox_lease SET holder = ?, expires_at_ms = {end} WHERE expires_at_ms <= {now}"
        );
        let first = dialect
            .insert_new(&format!("anymq_outbox_lease (id, holder, expires_at_ms) VALUES (1, ?, {end})"));
        let acquiring = async { Ok(self.extend(take_over).await? || self.extend(first).await?) };
        timeout(ACQUIRE_TIMEOUT, acquiring).await.unwrap_or_else(|_| Err(no_answer()))
    }

    /// Renews it until it is lost, and gives the reason. A change of the format ends it too.
    pub(super) async fn keep(&self) -> Error {
        let renew = format!(
            "UPDATE anymq_outbox_lease SET expires_at_ms = {}
             WHERE holder = ? AND EXISTS (SELECT 1 FROM anymq_format WHERE version = {FORMAT_VERSION})",
            self.end()
        );
        let mut failure = None;
        loop {
            sleep(self.duration / 5).await;
            let valid_until = *self.valid_until.lock();
            match timeout_at(valid_until, self.extend(renew.clone())).await {
                Ok(Ok(true)) => failure = None,
                Ok(Ok(false)) => return lost(),
                Ok(Err(error)) if Instant::now() < valid_until => failure = Some(error),
                Ok(Err(error)) => return error,
                Err(_) => return failure.unwrap_or_else(lost),
            }
        }
    }

    /// Fails if another relay may have it by now, as after a freeze.
    pub(super) fn check(&self) -> Result<()> {
        if Instant::now() < *self.valid_until.lock() { Ok(()) } else { Err(lost()) }
    }

    /// If this fails, the lease runs out by itself.
    pub(super) async fn release(&self) {
        let release = Statement::new("UPDATE anymq_outbox_lease SET expires_at_ms = 0 WHERE holder = ?");
        _ = timeout(RELEASE_TIMEOUT, self.pool.execute(release.bind([self.holder()]))).await;
    }

    fn end(&self) -> String {
        format!("{} + {}", self.pool.dialect().now_ms(), self.duration.as_millis())
    }

    async fn extend(&self, sql: String) -> Result<bool> {
        let began = Instant::now();
        let is_held = self.pool.execute(Statement::new(sql).bind([self.holder()])).await? > 0;
        if is_held {
            *self.valid_until.lock() = began + self.duration;
        }
        Ok(is_held)
    }
}

fn lost() -> Error {
    let text = "the relay could not renew its lease in time; if that repeats, check the database and the size of the pool, \
                or lengthen the lease";
    Error::new(ErrorKind::Unavailable, text)
}

pub(super) fn no_answer() -> Error {
    Error::new(ErrorKind::Timeout, "the database does not answer; check it, and the locks on anymq's tables")
}
