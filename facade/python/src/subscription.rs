//! Subscriptions, their options and their deliveries.

use std::sync::Arc;

use anymq::{PendingDelivery, Start, Subscribe};
use futures::TryStreamExt;
use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*, types::PyDict};

use crate::{
    convert::{apply_options, duration, texts, wrong_type},
    handler::{Failure, Handler},
    message::{Message, with_getters},
    operation::Operation,
    reader::Reader,
    runtime::Owned,
};

pub(crate) fn start_at(value: &Bound<'_, PyAny>) -> PyResult<Start> {
    match value.extract()? {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        other => Err(PyValueError::new_err(format!("expected 'earliest' or 'latest', not {other:?}"))),
    }
}

pub(crate) fn with_option(
    options: Subscribe,
    name: &str,
    value: &Bound<'_, PyAny>,
) -> PyResult<Option<Subscribe>> {
    Ok(Some(match name {
        "concurrency" => options.concurrency(value.extract()?),
        "ordered" => options.ordered(value.extract()?),
        "retry" => {
            let policy =
                value.cast::<RetryPolicy>().map_err(|_| wrong_type(value, "an anymq.RetryPolicy"))?;
            options.retry(policy.get().0.clone())
        }
        "handler_timeout" => options.handler_timeout(duration(value)?),
        "drain_timeout" => options.drain_timeout(duration(value)?),
        "tags" => texts(value)?.into_iter().fold(options, Subscribe::tag),
        "start_at" => options.start_at(start_at(value)?),
        "dead_letter_expired" => options.dead_letter_expired(value.extract()?),
        "prefetch" => options.prefetch(value.extract()?),
        "limit" => options.limit(value.extract()?),
        "rate_limit" => {
            let (attempts, period) =
                value.extract().map_err(|_| wrong_type(value, "a tuple (attempts, period)"))?;
            options.rate_limit(attempts, duration(&period)?)
        }
        "crash_limit" => options.crash_limit(value.extract()?),
        _ => return Ok(None),
    }))
}

pub(crate) async fn start(options: Subscribe, handler: Handler) -> anymq::Result<Subscription> {
    let starting = options.start(move |delivery| {
        let attempt = handler.start(Delivery { delivery, unsettled: None }, None);
        async { attempt.await.map(drop) }
    });
    starting.await.map(Subscription::new)
}

pub(crate) async fn start_stream(options: Subscribe) -> anymq::Result<(Subscription, Reader)> {
    let (subscription, deliveries) = options.start_stream().await?.split();
    let deliveries = deliveries.map_ok(|pending| Delivery {
        delivery: anymq::Delivery::clone(&pending),
        unsettled: Some(Owned::new(Mutex::new(Some(pending)))),
    });
    Ok((Subscription::new(subscription), Reader::new(deliveries)))
}

#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct Subscription(Owned<Arc<anymq::Subscription>>);

impl Subscription {
    fn new(subscription: anymq::Subscription) -> Self {
        Self(Owned::new(Arc::new(subscription)))
    }
}

#[pymethods]
impl Subscription {
    fn pause(&self) -> PyResult<()> {
        self.0.get()?.pause();
        Ok(())
    }

    fn resume(&self) -> PyResult<()> {
        self.0.get()?.resume();
        Ok(())
    }

    fn stats(&self) -> PyResult<SubscriptionStats> {
        Ok(SubscriptionStats(self.0.get()?.stats()))
    }

    fn close(&self) -> PyResult<Operation> {
        let subscription = self.0.get()?.clone();
        Ok(Operation::done(async move { subscription.drain().await }))
    }

    fn wait_closed(&self) -> PyResult<Operation> {
        let subscription = self.0.get()?.clone();
        Ok(Operation::done(async move { subscription.closed().await }))
    }
}

#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct Delivery {
    delivery: anymq::Delivery,
    /// Only a delivery that the program settles itself has it.
    unsettled: Option<Owned<Mutex<Option<PendingDelivery>>>>,
}

impl Delivery {
    fn settle(&self, settle: impl FnOnce(PendingDelivery)) -> PyResult<()> {
        let Some(unsettled) = &self.unsettled else { return Ok(()) };
        let pending = unsettled.get()?.lock().take();
        if let Some(pending) = pending {
            settle(pending);
        }
        Ok(())
    }
}

#[pymethods]
impl Delivery {
    #[getter]
    fn message(&self) -> Message {
        Message(self.delivery.message().clone())
    }

    #[getter]
    fn attempt(&self) -> u32 {
        self.delivery.attempt()
    }

    #[getter]
    fn topic(&self) -> &str {
        self.delivery.topic()
    }

    #[getter]
    fn group(&self) -> Option<&str> {
        self.delivery.group()
    }

    #[getter]
    fn is_lost(&self) -> bool {
        self.delivery.is_lost()
    }

    fn ack(&self) -> PyResult<()> {
        self.settle(PendingDelivery::ack)
    }

    fn fail(&self, failure: &Failure) -> PyResult<()> {
        self.settle(|pending| pending.fail(failure.to_error()))
    }

    fn give_back(&self) -> PyResult<()> {
        self.settle(drop)
    }
}

/// How often a message is attempted before it becomes a dead letter, and how long each retry waits.
#[pyclass(frozen, eq, module = "anymq")]
#[derive(PartialEq)]
pub(crate) struct RetryPolicy(anymq::RetryPolicy);

impl RetryPolicy {
    fn with_options(policy: anymq::RetryPolicy, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let policy = apply_options(policy, options, |policy, name, value| {
            Ok(Some(match name {
                "backoff" => policy.backoff(duration(value)?),
                "max_backoff" => policy.max_backoff(duration(value)?),
                "multiplier" => policy.multiplier(value.extract()?),
                "jitter" => policy.jitter(value.extract()?),
                "overtakable" if value.extract()? => policy.overtakable(),
                "overtakable" => policy,
                _ => return Ok(None),
            }))
        });
        policy.map(Self)
    }
}

with_getters! {
    RetryPolicy {}

    #[new]
    #[pyo3(signature = (attempts = 3, **options))]
    fn new(attempts: u32, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        Self::with_options(anymq::RetryPolicy::attempts(attempts), options)
    }

    /// One retry after each of these waits. The broker holds the waits and the count, so they outlast a restart.
    #[staticmethod]
    #[pyo3(signature = (waits, **options))]
    fn schedule(waits: Vec<Bound<'_, PyAny>>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let waits = waits.iter().map(duration).collect::<PyResult<Vec<_>>>()?;
        Self::with_options(anymq::RetryPolicy::schedule(waits), options)
    }
}

#[pyclass(frozen, module = "anymq")]
pub(crate) struct SubscriptionStats(anymq::SubscriptionStats);

with_getters! {
    SubscriptionStats {
        running: usize,
        waiting: usize,
        is_paused: bool,
        succeeded: u64,
        retried: u64,
        dead_lettered: u64,
        expired: u64,
        losses: u64,
        lost_messages: u64,
    }
}
