//! The connection. Each method checks its arguments at once, and gives the operation that does the work.

use std::{path::PathBuf, sync::Arc};

use anymq::{Agent, MessageQueueConfig, MessageQueueFactory, Mq, MqRemoteClient, Subscribe};
use futures::TryStreamExt;
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*, types::PyDict};

use crate::{
    convert::{Deferred, Json, apply_options, duration, exception, headers, json, texts},
    handler::Handler,
    message::{Message, with_getters},
    operation::Operation,
    reader::Reader,
    runtime::Owned,
    server, subscription,
};

/// All connections of a process share one memory broker, as they would a real one.
fn factory(_: Python<'_>) -> MessageQueueFactory {
    static FACTORY: Mutex<Option<Owned<MessageQueueFactory>>> = Mutex::new(None);
    let mut known = FACTORY.lock();
    let factory = known.as_ref().and_then(Owned::in_this_process).cloned().unwrap_or_default();
    *known = Some(Owned::new(factory.clone()));
    factory
}

#[pyfunction]
#[pyo3(signature = (path, program, **options))]
pub(crate) fn connect(
    py: Python<'_>,
    path: Option<PathBuf>,
    program: String,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<Operation> {
    let config =
        path.map_or_else(MessageQueueConfig::from_env, MessageQueueConfig::load).map_err(exception)?;
    let mut config = apply_options(config, options, |config, name, value| {
        Ok(Some(match name {
            "overrides" => config.with_overrides(value.extract()?).map_err(exception)?,
            "backend" => config.with_backend(value.extract()?),
            "prefix" => config.with_prefix(value.extract::<String>()?),
            "app_id" => config.with_app_id(value.extract::<String>()?),
            _ => return Ok(None),
        }))
    })?;
    if config.app_id().is_none() {
        config = config.with_app_id(program);
    }
    let factory = factory(py);
    Ok(Operation::new(async move { Ok(Connection(Owned::new(factory.create(&config).await?))) }))
}

/// Whom a call is for: a topic, or an agent's id and version.
#[derive(FromPyObject)]
enum Target {
    Topic(String),
    Agent(String, String),
}

#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct Connection(Owned<Mq>);

impl Connection {
    fn topic(&self, name: &str) -> PyResult<anymq::TopicHandle> {
        self.0.get()?.topic(name).map_err(exception)
    }

    fn subscription(
        &self,
        topic: &str,
        group: Option<&str>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Subscribe> {
        let topic = self.topic(topic)?;
        let subscribe = group.map_or_else(|| topic.broadcast(), |group| topic.subscribe(group));
        apply_options(subscribe, options, subscription::with_option)
    }

    fn remote(&self, target: Target) -> PyResult<MqRemoteClient> {
        let mq = self.0.get()?;
        match target {
            Target::Topic(name) => self.topic(&name).map(|_| mq.remote(&name)),
            Target::Agent(id, version) => {
                let agent = Agent::new(id).with_version(version);
                self.topic(&agent.topic()).map(|_| mq.remote_agent(&agent))
            }
        }
    }
}

/// Applies the options that a publish of one message and of many have alike.
macro_rules! publish_options {
    ($publish:expr, $options:expr) => {
        apply_options($publish, $options, |publish, name, value| {
            Ok(Some(match name {
                "to_group" => publish.to_group(value.extract()?),
                "timeout" => publish.timeout(duration(value)?),
                _ => return Ok(None),
            }))
        })
    };
}

#[pymethods]
impl Connection {
    #[getter]
    fn backend(&self) -> PyResult<&str> {
        Ok(self.0.get()?.config().backend())
    }

    #[getter]
    fn prefix(&self) -> PyResult<Option<&str>> {
        Ok(self.0.get()?.config().prefix())
    }

    #[pyo3(signature = (topic, message, **options))]
    fn publish(
        &self,
        topic: &str,
        message: Message,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Operation> {
        let publish = publish_options!(self.topic(topic)?.publish(message.0), options)?;
        Ok(Operation::new(async { Ok(Message(publish.await?.message().clone())) }))
    }

    #[pyo3(signature = (topic, messages, **options))]
    fn publish_all(
        &self,
        topic: &str,
        messages: Vec<Message>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Operation> {
        let messages = messages.into_iter().map(|message| message.0);
        let publish = publish_options!(self.topic(topic)?.publish_all(messages), options)?;
        Ok(Operation::deferred(async {
            let published = publish.await;
            Box::new(move |py: Python<'_>| {
                let outcomes = published.into_iter().map(|outcome| match outcome {
                    Ok(receipt) => Message(receipt.message().clone()).into_py_any(py),
                    Err(error) => Ok(exception(error).into_value(py).into_any()),
                });
                outcomes.collect::<PyResult<Vec<_>>>()?.into_py_any(py)
            }) as Deferred
        }))
    }

    #[pyo3(signature = (topic, group, handler, **options))]
    fn subscribe(
        &self,
        topic: &str,
        group: Option<&str>,
        handler: Handler,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Operation> {
        Ok(Operation::new(subscription::start(self.subscription(topic, group, options)?, handler)))
    }

    #[pyo3(signature = (topic, group, **options))]
    fn deliveries(
        &self,
        topic: &str,
        group: Option<&str>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Operation> {
        Ok(Operation::new(subscription::start_stream(self.subscription(topic, group, options)?)))
    }

    #[pyo3(signature = (target, invoke, stream, **options))]
    fn serve(
        &self,
        target: Target,
        invoke: Option<Handler>,
        stream: Option<Handler>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Operation> {
        let serve = match target {
            Target::Topic(name) => self.0.get()?.serve(&name),
            Target::Agent(id, version) => self.0.get()?.serve_agent(&Agent::new(id).with_version(version)),
        };
        Ok(Operation::new(server::start(apply_options(serve, options, server::with_option)?, invoke, stream)))
    }

    #[pyo3(signature = (target, payload, **options))]
    fn invoke(
        &self,
        target: Target,
        payload: &[u8],
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Operation> {
        let call = apply_options(
            self.remote(target)?.invoke::<Json>(json(payload)?),
            options,
            |call, name, value| {
                Ok(Some(match name {
                    "timeout" => call.timeout(duration(value)?),
                    "headers" => headers(value)?
                        .into_iter()
                        .fold(call, |call, (name, value)| call.header(&name, value)),
                    _ => return Ok(None),
                }))
            },
        )?;
        Ok(Operation::new(async { Ok(call.await?.get().to_owned()) }))
    }

    #[pyo3(signature = (target, payload, **options))]
    fn stream(
        &self,
        target: Target,
        payload: &[u8],
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Operation> {
        let call = apply_options(
            self.remote(target)?.stream::<Json>(json(payload)?),
            options,
            |call, name, value| {
                Ok(Some(match name {
                    "timeout" => call.timeout(duration(value)?),
                    "total_timeout" => call.total_timeout(duration(value)?),
                    "headers" => headers(value)?
                        .into_iter()
                        .fold(call, |call, (name, value)| call.header(&name, value)),
                    _ => return Ok(None),
                }))
            },
        )?;
        Ok(Operation::new(async { Ok(Reader::new(call.await?.map_ok(|chunk| chunk.get().to_owned()))) }))
    }

    #[pyo3(signature = (topic, group, **options))]
    fn declare(&self, topic: &str, group: &str, options: Option<&Bound<'_, PyDict>>) -> PyResult<Operation> {
        let declare = apply_options(self.0.get()?.declare(topic, group), options, |declare, name, value| {
            Ok(Some(match name {
                "ordered" => declare.ordered(value.extract()?),
                "start_at" => declare.start_at(subscription::start_at(value)?),
                _ => return Ok(None),
            }))
        })?;
        Ok(Operation::done(declare))
    }

    fn status(&self, topic: String, group: String) -> PyResult<Operation> {
        let mq = self.0.get()?.clone();
        Ok(Operation::new(async move { mq.status(&topic, &group).await.map(GroupStatus) }))
    }

    #[pyo3(signature = (topic, group, **filters))]
    fn dead_letters(
        &self,
        topic: &str,
        group: &str,
        filters: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<DeadLetters> {
        self.topic(topic)?;
        let letters =
            apply_options(self.0.get()?.dead_letters(topic, group), filters, |letters, name, value| {
                Ok(Some(match name {
                    "ids" => letters.ids(texts(value)?),
                    "error" => letters.error_contains(value.extract::<String>()?),
                    "key" => letters.key(value.extract::<String>()?),
                    "since_ms" => letters.since(value.extract()?),
                    _ => return Ok(None),
                }))
            })?;
        Ok(DeadLetters(Owned::new(Arc::new(letters))))
    }

    fn prune(&self) -> PyResult<Operation> {
        let mq = self.0.get()?.clone();
        Ok(Operation::new(async move { mq.prune().await }))
    }

    fn health(&self) -> PyResult<Operation> {
        let mq = self.0.get()?.clone();
        Ok(Operation::done(async move { mq.health().await }))
    }

    #[pyo3(signature = (**options))]
    fn close(&self, options: Option<&Bound<'_, PyDict>>) -> PyResult<Operation> {
        let shutdown =
            apply_options(self.0.get()?.shutdown(), options, |shutdown, name, value| match name {
                "timeout" => Ok(Some(shutdown.timeout(duration(value)?))),
                _ => Ok(None),
            })?;
        Ok(Operation::done(shutdown))
    }
}

#[pyclass(frozen, module = "anymq._native")]
pub(crate) struct DeadLetters(Owned<Arc<anymq::DeadLetters>>);

#[pymethods]
impl DeadLetters {
    fn list(&self) -> PyResult<Operation> {
        let letters = self.0.get()?.clone();
        Ok(Operation::new(
            async move { Ok(letters.list().await?.into_iter().map(Message).collect::<Vec<_>>()) },
        ))
    }

    fn redrive(&self) -> PyResult<Operation> {
        let letters = self.0.get()?.clone();
        Ok(Operation::new(async move { letters.redrive().await }))
    }

    fn purge(&self) -> PyResult<Operation> {
        let letters = self.0.get()?.clone();
        Ok(Operation::new(async move { letters.purge().await }))
    }
}

#[pyclass(frozen, module = "anymq")]
pub(crate) struct GroupStatus(anymq::GroupStatus);

with_getters! {
    GroupStatus {
        backlog: u64,
        dead_letters: u64,
        waiting_retries: Option<u64>,
        unacked: Option<u64>,
        members: Option<u64>,
    }
}
