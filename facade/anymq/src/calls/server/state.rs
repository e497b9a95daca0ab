//! What the tasks of one server share.

use std::{sync::Arc, time::Duration};

use anymq_core::Topic;
use bytes::Bytes;
use futures::{future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{
    admission::Admission, queue::NextTurn, request::Request, spare::SpareTask, table::CallTable,
    unacked::Capacity,
};
use crate::{
    calls::{chain::Hop, dialect::Dialect},
    context::Context,
    handler::HandlerResult,
    service::{Registration, ServiceId},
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

impl Options {
    /// The most requests that the server holds unacked.
    pub(super) fn prefetch(&self, cx: &Context) -> usize {
        let handlers = usize::from(self.invoke.is_some()) + usize::from(self.stream.is_some());
        (cx.config().limits().prefetch() + handlers * self.concurrency).min(u16::MAX.into())
    }
}

/// A request that is in one of the server's queues, for a task to run.
pub(super) struct Job {
    pub(super) server: Arc<ServerState>,
    pub(super) depth: usize,
    pub(super) turn: NextTurn,
    /// A drain waits for it.
    pub(super) token: TaskTrackerToken,
}

pub(super) struct ServerState {
    pub(super) cx: Arc<Context>,
    pub(super) id: ServiceId,
    pub(super) topic: Topic,
    /// This server, as a link in a chain of calls.
    pub(super) hop: Hop,
    /// The chain of most calls, which has only that link.
    shortest_chain: Arc<[Hop]>,
    pub(super) options: Options,
    pub(super) admission: Admission,
    pub(super) capacity: Capacity,
    /// The part of that which streams may take while they wait beside plain calls.
    pub(super) waiting_streams: Capacity,
    pub(super) calls: CallTable,
    /// When an overdue request was last warned of.
    pub(super) overdue_warning: Mutex<Option<Instant>>,
    /// A token for each request from the topic itself that is not settled or is lent, and a task for each refusal or signal.
    pub(super) tasks: TaskTracker,
    /// A token for each request from the control topic.
    pub(super) nested_tasks: TaskTracker,
    pub(super) spare_task: SpareTask<Job>,
    /// Cancelled to start the drain.
    pub(super) stop: CancellationToken,
    /// Cancelled when the drain can give running calls no more time.
    pub(super) abort: CancellationToken,
}

impl ServerState {
    pub(super) fn new(cx: Arc<Context>, topic: Topic, options: Options, registration: &Registration) -> Self {
        let has_both_handlers = options.invoke.is_some() && options.stream.is_some();
        let limits = cx.config().limits();
        let bytes = limits.half_of_prefetch_bytes();
        // Only an idempotent server leaves a waiting stream unacked.
        let waiting_streams = if options.idempotent { limits.prefetch() } else { usize::MAX };
        let hop = Hop::new(&topic);
        Self {
            capacity: Capacity::new(options.prefetch(&cx), bytes),
            waiting_streams: Capacity::new(waiting_streams, bytes / 2),
            cx,
            id: registration.id,
            shortest_chain: [hop.clone()].into(),
            hop,
            admission: Admission::new(
                topic.clone(),
                options.concurrency,
                has_both_handlers,
                options.inboxes_only,
            ),
            topic,
            options,
            calls: CallTable::default(),
            overdue_warning: Mutex::default(),
            tasks: TaskTracker::new(),
            nested_tasks: TaskTracker::new(),
            spare_task: SpareTask::new(),
            stop: registration.stop_token(),
            abort: CancellationToken::new(),
        }
    }

    /// The chain of a call that has come here by way of these servers.
    pub(super) fn chain_after(&self, mut via: Vec<Hop>) -> Arc<[Hop]> {
        if via.is_empty() {
            return self.shortest_chain.clone();
        }
        via.push(self.hop.clone());
        via.into()
    }
}
