//! One messaging API for Apache Pulsar, RabbitMQ, Apache RocketMQ, Apache Kafka, SQLite and memory.
//!
//! A program publishes, subscribes, calls and streams through an [`Mq`]. One line of `mq.toml` picks the broker, and
//! the program behaves the same on each.
//!
//! ```
//! use anymq::{MessageQueueConfig, MessageQueueFactory, QueueMessage, Request};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> anymq::Result<()> {
//! // A real program says `MessageQueueConfig::load("mq.toml")?`.
//! let mq = MessageQueueFactory::new().create(&MessageQueueConfig::memory()).await?;
//!
//! let billing = mq.subscribe("order.created", "billing").limit(1).start(|delivery| async move {
//!     println!("billing {}", delivery.message().decode_text()?);
//!     Ok(()) // Ok acks; Err retries, then dead-letters
//! }).await?;
//! mq.publish("order.created", QueueMessage::text("A1025").with_key("A1025")).await?;
//! billing.closed().await?;
//!
//! let _server = mq.serve("echo")
//!     .on_invoke(|request: Request<String>| async move { Ok(request.payload().to_uppercase()) })
//!     .start().await?;
//! let loud: String = mq.remote("echo").invoke("hi").await?;
//! assert_eq!(loud, "HI");
//!
//! mq.shutdown().await
//! # }
//! ```
//!
//! A [`TypedTopic`] has publishers and handlers agree on a type, [`Subscribe::state`] gives a handler what it shares, and a [`TestMq`] tests
//! it all without a broker. To write a [`Backend`] of your own, depend on `anymq-core` as well.
//!
//! # Cargo features
//!
//! `pulsar` (default), `amqp`, `rocketmq` and `kafka` each add a backend; memory is always in. `kafka-tls` adds TLS,
//! SCRAM and OAuth 2 for Kafka. `bundled-protoc` (default) builds the Pulsar backend without an installed protoc. `full` is all
//! of these. `sqlite` adds the backend that needs no server, and bundles SQLite. `opentelemetry-0-33` carries W3C trace context in headers.
//! `protobuf` adds a codec on prost 0.14, and `tower` makes a handler of a tower `Service`.

mod admin;
mod browse;
mod built_in;
mod calls;
mod config;
mod connection;
mod consumer;
mod context;
mod credentials;
mod delivery;
mod error;
mod factory;
mod groups;
mod handler;
mod handler_context;
mod handlers;
mod loss;
mod middleware;
mod mq;
mod openjiuwen;
mod publish;
mod roles;
mod service;
mod sharing;
mod shutdown;
mod stall;
mod telemetry;
mod testing;
mod time;
mod topic_handle;
mod transactions;

pub use anymq_core::{
    Backend, Bytes, Capabilities, Error, ErrorKind, Feature, HeaderValue, Headers, Look, MAX_DELAY,
    MessageQueue, Origin, Position, QueueMessage, Result, Start, Support, codes, now_ms,
    settings::Credentials,
};
pub use async_trait::async_trait;
pub use calls::{Chunks, DmqKind, DmqMessage, Invoke, MqRemoteClient, OpenStream, Request, Serve, Server};
pub use config::MessageQueueConfig;
pub use delivery::{
    Deliveries, Delivery, PendingDelivery, RetryPolicy, Subscribe, Subscription, SubscriptionStats,
};
pub use factory::MessageQueueFactory;
pub use groups::{
    DeadLetters, Declare, ErrorCount, ErrorSummary, GroupId, GroupInfo, GroupStatus, GroupWatch, Listed,
    Migrate, MigrateAll, Migrated,
};
pub use handler::{HandlerError, HandlerResult};
pub use handler_context::HandlerContext;
#[cfg(feature = "protobuf")]
pub use handlers::Protobuf;
#[cfg(feature = "tower")]
pub use handlers::tower_handler;
pub use handlers::{
    Codec, CodecError, Json, StatefulServe, StatefulSubscribe, StatefulTypedSubscribe, Typed, TypedSubscribe,
    TypedTopic,
};
pub use middleware::{Middleware, Next, Route};
pub use mq::Mq;
pub use openjiuwen::{Agent, InvokeQueueMessage, StreamQueueMessage};
pub use publish::{Prepared, Publish, PublishAll, Published, Receipt};
pub use roles::{Need, Role};
pub use shutdown::Shutdown;
pub use testing::TestMq;
pub use topic_handle::TopicHandle;
pub use transactions::{HalfMessage, Resolution, Transactions};
