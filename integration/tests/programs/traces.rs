//! Traces, as an OpenTelemetry exporter gets them. Each test has a subscriber of its own, on its one thread.

use std::{future::ready, sync::OnceLock, time::Duration};

use anymq::{HandlerError, Mq, QueueMessage, Request, RetryPolicy};
use anymq_integration::{Broker, unique};
use anymq_testkit::Seen;
use opentelemetry::trace::{SpanId, SpanKind, Status, TracerProvider};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tracing::{
    Dispatch, Instrument, Level,
    subscriber::{DefaultGuard, NoSubscriber},
};
use tracing_subscriber::{filter::Targets, prelude::*};

use super::support::connect;
use crate::sql::support::Db;

const MEMORY: &str = "backend = 'memory'";

#[derive(Debug)]
struct Exporter(Seen<SpanData>);

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        batch.into_iter().for_each(|span| self.0.push(span));
        Ok(())
    }
}

fn export() -> (Seen<SpanData>, DefaultGuard) {
    // While only one subscriber exists, `tracing` asks the thread that first reaches a span whether anyone wants it,
    // and keeps the answer. That may be the thread of another test, which has none.
    static SECOND: OnceLock<Dispatch> = OnceLock::new();
    SECOND.get_or_init(|| Dispatch::new(NoSubscriber::new()));
    let spans = Seen::default();
    let tracer =
        SdkTracerProvider::builder().with_simple_exporter(Exporter(spans.clone())).build().tracer("test");
    let targets = Targets::new().with_target("anymq", Level::INFO).with_target(module_path!(), Level::INFO);
    let layer = tracing_opentelemetry::layer().with_tracer(tracer);
    (spans, tracing_subscriber::registry().with(layer).with(targets).set_default())
}

fn attribute(span: &SpanData, name: &str) -> String {
    let found = span.attributes.iter().find(|attribute| attribute.key.as_str() == name);
    found.map(|attribute| attribute.value.to_string()).unwrap_or_default()
}

fn named<'a>(spans: &'a [SpanData], start: &str) -> Vec<&'a SpanData> {
    spans.iter().filter(|span| span.name.starts_with(start)).collect()
}

async fn one_trace_runs_from_a_publish_through_a_handler_and_a_nested_call(toml: &str, system: &str) {
    let ((spans, _installed), mq) = (export(), connect(toml).await);
    let (orders, pricing) = (unique("orders"), unique("pricing"));
    let server =
        mq.serve(&pricing).on_invoke(|_: Request<()>| ready(Ok(7)).instrument(tracing::info_span!("lookup")));
    let (_server, remote) = (server.start().await.unwrap(), mq.remote(&pricing));
    let subscription = mq.subscribe(&orders, "billing").start(move |_| {
        let call = remote.invoke::<u8>(());
        async { Ok(call.await.map(drop)?) }
    });
    let _subscription = subscription.await.unwrap();
    let receipt =
        mq.publish(&orders, "A1025").into_future().instrument(tracing::info_span!("checkout")).await.unwrap();

    let spans = spans.at_least(6).await;
    let chain =
        ["checkout", "publish", "handle", "call", "serve", "lookup"].map(|name| named(&spans, name)[0]);
    for pair in chain.windows(2) {
        let (parent, child) = (&pair[0].span_context, pair[1]);
        assert_eq!(
            (child.span_context.trace_id(), child.parent_span_id),
            (parent.trace_id(), parent.span_id())
        );
    }
    let sender = &chain[1].span_context;
    let traceparent = format!("00-{}-{}-01", sender.trace_id(), sender.span_id());
    assert_eq!(receipt.message().header("traceparent"), Some(&*traceparent));

    for (span, operation, kind, kind_of_operation, topic) in [
        (chain[1], "publish", SpanKind::Producer, "send", &orders),
        (chain[2], "handle", SpanKind::Consumer, "process", &orders),
        (chain[3], "call", SpanKind::Client, "send", &pricing),
        (chain[4], "serve", SpanKind::Server, "process", &pricing),
    ] {
        assert_eq!(
            (&*span.name, &span.span_kind, &span.status),
            (&*format!("{operation} {topic}"), &kind, &Status::Unset)
        );
        let names = ["system", "operation.name", "operation.type", "destination.name"];
        let values = names.map(|name| attribute(span, &format!("messaging.{name}")));
        assert_eq!(values, [system, operation, kind_of_operation, topic]);
    }
    assert_eq!(attribute(chain[2], "messaging.consumer.group.name"), "billing");
    let ids = [1, 2, 3, 4].map(|at| attribute(chain[at], "messaging.message.id"));
    assert!(ids[..2] == [receipt.message_id(); 2] && ids[2] == ids[3] && !ids[2].is_empty(), "{ids:?}");
    mq.shutdown().await.unwrap();
}

macro_rules! one_trace {
    ($($test:ident: $toml:expr, $system:literal;)*) => {$(
        #[tokio::test]
        async fn $test() {
            one_trace_runs_from_a_publish_through_a_handler_and_a_nested_call($toml.as_ref(), $system).await;
        }
    )*};
}
one_trace! {
    one_trace_on_memory: MEMORY, "memory";
    one_trace_on_pulsar: Broker::Pulsar.toml(), "pulsar";
    one_trace_on_amqp: Broker::Amqp.toml(), "rabbitmq";
    one_trace_on_rocketmq: Broker::RocketMq.toml(), "rocketmq";
    one_trace_on_kafka: Broker::Kafka.toml(), "kafka";
}

#[tokio::test]
async fn a_trace_runs_through_the_outbox_from_where_the_message_was_written() {
    let ((spans, _installed), mq, db) = (export(), connect(MEMORY).await, Db::sqlite().await);
    let outbox = anymq_sql::Outbox::new(&mq);
    let _subscription = mq.subscribe("t", "g").start(async |_| Ok(())).await.unwrap();
    db.commit(&outbox, "t", [QueueMessage::default()]).instrument(tracing::info_span!("checkout")).await;
    let _relay = db.relay(&outbox).await;

    let spans = spans.at_least(4).await;
    let [checkout, create, handle] = ["checkout", "create", "handle"].map(|name| named(&spans, name)[0]);
    assert_eq!(create.parent_span_id, checkout.span_context.span_id());
    assert_eq!(handle.parent_span_id, create.span_context.span_id());
}

#[tokio::test]
async fn each_attempt_has_a_span_with_its_failure_and_a_batch_links_to_its_messages() {
    let ((spans, _installed), mq) = (export(), connect(MEMORY).await);
    let subscribe = mq.subscribe("t", "g").retry(RetryPolicy::attempts(2).backoff(Duration::ZERO)).limit(2);
    let subscription = subscribe.start_batch(2, Duration::MAX, async |batch| match batch.len() {
        1 => Ok(()),
        _ => Err(HandlerError::new("too many").with_code(9)),
    });
    let subscription = subscription.await.unwrap();
    mq.publish("t", "a").await.and(mq.publish("t", "b").await).unwrap();
    subscription.closed().await.unwrap();

    let spans = spans.at_least(5).await;
    let senders: Vec<_> = named(&spans, "publish").iter().map(|span| span.span_context.span_id()).collect();
    let attempts = named(&spans, "handle");
    let links: Vec<_> = attempts[0].links.iter().map(|link| link.span_context.span_id()).collect();
    assert_eq!((&links, attempts[0].parent_span_id), (&senders, SpanId::INVALID));
    assert_eq!(attempts[0].status, Status::error("too many"));
    assert_eq!(
        ["error.type", "messaging.batch.message_count"].map(|name| attribute(attempts[0], name)),
        ["9", "2"]
    );
    for retry in &attempts[1..] {
        assert!(
            senders.contains(&retry.parent_span_id) && attribute(retry, "anymq.attempt") == "2",
            "{retry:?}"
        );
    }
}

async fn pass(mq: &Mq, message: QueueMessage) -> QueueMessage {
    let mut deliveries = mq.subscribe("t", "g").start_stream().await.unwrap();
    mq.publish("t", message).await.unwrap();
    let delivery = futures::StreamExt::next(&mut deliveries).await.unwrap().unwrap();
    (delivery.message().clone(), delivery.ack()).0
}

#[tokio::test]
async fn without_a_tracer_no_header_is_added_or_changed() {
    let mq = connect(MEMORY).await;
    assert!(pass(&mq, QueueMessage::default()).await.headers().is_empty());
    let own = pass(&mq, QueueMessage::default().with_header("traceparent", "mine")).await;
    assert_eq!(own.header("traceparent"), Some("mine"));
}
