//! What the tasks of one server share.

use std::{sync::Arc, time::Duration};

use anymq_core::Topic;
use bytes::Bytes;
use futures::{future::BoxFuture, stream::BoxStream};
use tokio_util::sync::CancellationToken;

use super::{admission::Admission, request::Request, table::CallTable};
use crate::{
    calls::{chain::Hop, dialect::Dialect},
    context::Context,
    handler::HandlerResult,
};

type Handler<T> = Box<dyn Fn(Request<Bytes>) -> BoxFuture<'static, HandlerResult<T>> + Send + Sync>;

/// The handlers and options that the program has given.
pub(super) struct Options {
    pub(super) invoke: Option<Handler<Bytes>>,
    pub(super) stream: Option<Handler<BoxStream<'static, HandlerResult<Bytes>>>>,
    pub(super) dialect: Arc<dyn Dialect>,
    pub(super) concurrency: usize,
    pub(super) idempotent: bool,
    pub(super) inboxes_only: bool,
    pub(super) drain_timeout: Option<Duration>,
}

pub(super) struct ServerState {
    pub(super) cx: Arc<Context>,
    pub(super) topic: Topic,
    /// This server, as a link in a chain of calls.
    pub(super) hop: Hop,
    pub(super) options: Options,
    pub(super) admission: Admission,
    pub(super) calls: CallTable,
    /// Cancelled to start the drain.
    pub(super) stop: CancellationToken,
    /// Cancelled when the drain can give running calls no more time.
    pub(super) abort: CancellationToken,
}

impl ServerState {
    pub(super) fn new(cx: Arc<Context>, topic: Topic, options: Options, stop: CancellationToken) -> Self {
        Self {
            cx,
            hop: Hop::new(&topic),
            admission: Admission::new(topic.clone(), options.concurrency, options.inboxes_only),
            topic,
            options,
            calls: CallTable::default(),
            stop,
            abort: CancellationToken::new(),
        }
    }
}
