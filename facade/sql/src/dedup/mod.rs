//! Running a handler in a transaction that records its message's id.

mod ids;

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anymq::{Delivery, ErrorKind, HandlerError, HandlerResult, Result, Typed};
use sqlx::{Pool, Transaction};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::ids::Id;
use crate::sql::{Database, error::explain};

/// Longer than the longest delay, and than most brokers keep a message.
const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 86_400);
const LONGEST_RETENTION: Duration = Duration::from_secs(100 * 365 * 86_400);

const REMOVAL_INTERVAL: Duration = Duration::from_secs(60);

/// The pauses between tries to begin a transaction.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

type KeyFunction = dyn Fn(&Delivery) -> HandlerResult<String> + Send + Sync;

/// Makes a handler's effects in one database happen once for each message and group, however often the message comes.
///
/// Effects anywhere else are not covered. To publish, use an [`Outbox`](crate::Outbox) with the handler's transaction.
pub struct Dedup<DB: Database> {
    pool: Pool<DB>,
    retention: Duration,
    key: Option<Arc<KeyFunction>>,
    /// Removes old ids, from the first message on and until the last handler is dropped.
    removal: Arc<OnceLock<AbortOnDropHandle<()>>>,
}

/// What [`Dedup::handler`] gives: a handler for [`Subscribe::start`](anymq::Subscribe::start).
pub trait DedupHandler<D = Delivery>:
    Fn(D) -> <Self as DedupHandler<D>>::Future + Send + Sync + 'static
{
    /// One attempt.
    type Future;
}

impl<D, H: Fn(D) -> F + Send + Sync + 'static, F> DedupHandler<D> for H {
    type Future = F;
}

impl<DB: Database> Dedup<DB> {
    /// Each running handler takes one connection of the pool.
    pub fn new(pool: Pool<DB>) -> Self {
        Self { pool, retention: DEFAULT_RETENTION, key: None, removal: Arc::default() }
    }

    /// How long an id is kept. A copy that comes later takes effect again. The default is 7 days.
    #[must_use]
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: retention.min(LONGEST_RETENTION), ..self }
    }

    /// Tells copies by this in place of the message's id. Without it, a message that its producer gave no id becomes a dead letter.
    #[must_use]
    pub fn key(self, key: impl Fn(&Delivery) -> HandlerResult<String> + Send + Sync + 'static) -> Self {
        Self { key: Some(Arc::new(key)), ..self }
    }

    /// Wraps an `async fn(&mut Transaction<'_, DB>, Delivery) -> HandlerResult`, or such a closure, for a subscription.
    ///
    /// `Ok` commits the transaction and acks. An error, a panic or a timeout rolls it back, so that a retry or a redrive runs.
    /// A copy of a message that has committed is acked unseen, and one of a message that is running waits for its outcome.
    ///
    /// While the database is down, attempts wait, and only a handler timeout spends them. A missing table or right stops the subscription, and keeps
    /// its messages.
    pub fn handler<H>(
        &self,
        handler: H,
    ) -> impl DedupHandler<Future = impl Future<Output = HandlerResult> + 'static + use<DB, H>> + use<DB, H>
    where
        H: AsyncFn(&mut Transaction<'_, DB>, Delivery) -> HandlerResult + Send + Sync + 'static,
    {
        self.wrap(handler, |delivery| delivery)
    }

    /// The same for the subscription of a [`TypedTopic`](anymq::TypedTopic).
    pub fn typed_handler<T: 'static, H>(
        &self,
        handler: H,
    ) -> impl DedupHandler<Typed<T>, Future = impl Future<Output = HandlerResult> + 'static + use<DB, T, H>>
    + use<DB, T, H>
    where
        H: AsyncFn(&mut Transaction<'_, DB>, Typed<T>) -> HandlerResult + Send + Sync + 'static,
    {
        self.wrap(handler, Typed::delivery)
    }

    fn wrap<D: 'static, H>(
        &self,
        handler: H,
        delivery_of: fn(&D) -> &Delivery,
    ) -> impl DedupHandler<D, Future = impl Future<Output = HandlerResult> + 'static + use<DB, D, H>> + use<DB, D, H>
    where
        H: AsyncFn(&mut Transaction<'_, DB>, D) -> HandlerResult + Send + Sync + 'static,
    {
        let shared = Arc::new((self.clone(), handler));
        move |input: D| {
            let shared = shared.clone();
            async move {
                let (dedup, handler) = &*shared;
                let delivery = delivery_of(&input);
                let id = dedup.id_of(delivery)?;
                let Some(mut tx) = dedup.begin(&id, delivery).await? else { return Ok(()) };
                handler(&mut tx, input).await?;
                commit(tx, &id).await
            }
        }
    }

    fn id_of(&self, delivery: &Delivery) -> HandlerResult<Id> {
        let Some(group) = delivery.group() else {
            return Err(HandlerError::release(
                "`Dedup` needs a group: a broadcast's subscribers would take each other's messages for copies",
            ));
        };
        let message = delivery.message();
        let id = match &self.key {
            Some(key) => key(delivery)?,
            None if message.has_stand_in_id() => String::new(),
            None => message.message_id().into(),
        };
        if id.is_empty() {
            return Err(HandlerError::permanent(
                "the message has no id by which to tell its copies; have its producer set one, or give `Dedup::key` a \
                 function that finds one in it",
            ));
        }
        Ok(Id::new(delivery.topic(), group, id))
    }

    /// A transaction that has recorded the id. None for a copy.
    async fn begin(&self, id: &Id, delivery: &Delivery) -> HandlerResult<Option<Transaction<'static, DB>>> {
        self.removal.get_or_init(|| {
            AbortOnDropHandle::new(tokio::spawn(remove_old_ids(self.pool.clone(), self.retention)))
        });
        let mut pause = FIRST_PAUSE;
        loop {
            let error = match self.try_begin(id).await {
                Ok(tx) => return Ok(tx),
                Err(error) => error.context("cannot record a message's id"),
            };
            if !error.is_temporary() {
                return Err(HandlerError::release(error.to_string()));
            }
            if delivery.is_lost() {
                return Err(HandlerError::new(error));
            }
            // Copies that meet can fail once or twice, by a deadlock or a conflict.
            if pause < LONGEST_PAUSE && 2 * pause >= LONGEST_PAUSE {
                tracing::warn!(%error, "a handler waits for the database");
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn try_begin(&self, id: &Id) -> Result<Option<Transaction<'static, DB>>> {
        let mut tx = self.pool.begin().await.map_err(explain)?;
        if id.record::<DB>(&mut tx, self.retention).await? {
            return Ok(Some(tx));
        }
        tracing::debug!("a copy of a message that has taken effect is acked");
        Ok(None)
    }
}

/// After an error that the handler has ignored, PostgreSQL takes a `COMMIT` for a rollback, and MySQL may have rolled back
/// already. Neither says so, but the id is gone then.
async fn commit<DB: Database>(mut tx: Transaction<'_, DB>, id: &Id) -> HandlerResult {
    match id.is_recorded::<DB>(&mut tx).await {
        Ok(true) => Ok(tx.commit().await.map_err(explain).map_err(|error| error.to_string())?),
        Err(error) if error.is_temporary() => Err(error.to_string().into()),
        Err(error) if error.kind() != ErrorKind::Backend => Err(HandlerError::release(error.to_string())),
        _ => Err("the handler has succeeded, but its transaction was rolled back; do not ignore a failed statement, or \
                  run it in a savepoint"
            .into()),
    }
}

async fn remove_old_ids<DB: Database>(pool: Pool<DB>, retention: Duration) {
    loop {
        match ids::remove_expired(&pool).await {
            Err(error) if error.kind() == ErrorKind::Closed => return,
            Err(error) if !error.is_temporary() => tracing::warn!(%error, "cannot remove old message ids"),
            _ => {}
        }
        sleep(retention.clamp(LONGEST_PAUSE, REMOVAL_INTERVAL)).await;
    }
}

impl<DB: Database> Clone for Dedup<DB> {
    fn clone(&self) -> Self {
        Self {
            pool: self.pool.clone(),
            retention: self.retention,
            key: self.key.clone(),
            removal: self.removal.clone(),
        }
    }
}

impl<DB: Database> fmt::Debug for Dedup<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dedup").field("retention", &self.retention).finish_non_exhaustive()
    }
}
