//! The thread that serves a producing client's main queue: its log, its errors and its requests for a token.

#![allow(unsafe_code, reason = "rdkafka polls only the clients that it has made itself")]

use std::{
    ffi::CStr,
    ptr::null,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
};

use anymq_core::Result;
use rdkafka::{
    bindings,
    client::{Client, OAuthToken},
    error::KafkaError,
};

use super::{ffi, threads};

/// What the client must be set to put on its queue, beside its log.
pub(super) const EVENTS: i32 =
    bindings::RD_KAFKA_EVENT_ERROR | bindings::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH;

const NO_TIMEOUT: i32 = -1;

/// Its methods run on the thread, and may block.
pub(crate) trait Listener: Send + Sync + 'static {
    fn note_error(&self, error: &KafkaError, reason: &str);

    fn next_token(&self) -> Result<OAuthToken>;
}

/// Dropping it waits for the thread to end.
pub(crate) struct EventThread {
    queue: Arc<MainQueue>,
    thread: Option<JoinHandle<()>>,
}

impl EventThread {
    pub(crate) fn start(client: Arc<Client>, listener: Arc<impl Listener>) -> Result<Self> {
        // SAFETY: the client is alive.
        let native = unsafe { bindings::rd_kafka_queue_get_main(client.native_ptr()) };
        let queue = Arc::new(MainQueue { native, client, is_stopped: AtomicBool::new(false) });
        let served = queue.clone();
        let thread = threads::builder().spawn(move || served.serve(&*listener));
        Ok(Self { queue, thread: Some(thread.map_err(threads::cannot_start)?) })
    }
}

impl Drop for EventThread {
    fn drop(&mut self) {
        self.queue.stop();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

struct MainQueue {
    native: *mut bindings::rd_kafka_queue_t,
    client: Arc<Client>,
    is_stopped: AtomicBool,
}

// SAFETY: any thread may use a queue of librdkafka's, also while another does.
unsafe impl Send for MainQueue {}
// SAFETY: as above.
unsafe impl Sync for MainQueue {}

enum Event {
    Log { facility: String, text: String },
    Error { error: KafkaError, reason: String },
    WantsToken,
}

impl MainQueue {
    fn serve(&self, listener: &impl Listener) {
        while !self.is_stopped.load(Ordering::Acquire) {
            match self.poll() {
                Some(Event::Log { facility, text }) => tracing::debug!(facility, "{text}"),
                Some(Event::Error { error, reason }) => listener.note_error(&error, &reason),
                Some(Event::WantsToken) => {
                    let renewed =
                        listener.next_token().and_then(|token| ffi::set_token(&self.client, &token));
                    if let Err(error) = renewed {
                        ffi::fail_token(&self.client, &error);
                    }
                }
                None => {}
            }
        }
    }

    /// It ends the present poll, or else the next one.
    fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        // SAFETY: the queue is alive.
        unsafe { bindings::rd_kafka_queue_yield(self.native) }
    }

    /// Waits for an event. `None` for one of another kind, and after [`stop`](Self::stop).
    fn poll(&self) -> Option<Event> {
        // SAFETY: the queue is alive, and the event is ours. A null event has no type, and may be destroyed. The texts are C
        // strings that belong to the event, and are copied before it goes.
        unsafe {
            let copy = |text| CStr::from_ptr(text).to_string_lossy().trim().to_owned();
            let native = bindings::rd_kafka_queue_poll(self.native, NO_TIMEOUT);
            let event = match bindings::rd_kafka_event_type(native) {
                bindings::RD_KAFKA_EVENT_LOG => {
                    let (mut facility, mut text, mut level) = (null(), null(), 0);
                    bindings::rd_kafka_event_log(native, &mut facility, &mut text, &mut level);
                    Some(Event::Log { facility: copy(facility), text: copy(text) })
                }
                bindings::RD_KAFKA_EVENT_ERROR => Some(Event::Error {
                    error: KafkaError::Global(bindings::rd_kafka_event_error(native).into()),
                    reason: copy(bindings::rd_kafka_event_error_string(native)),
                }),
                bindings::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH => Some(Event::WantsToken),
                _ => None,
            };
            bindings::rd_kafka_event_destroy(native);
            event
        }
    }
}

impl Drop for MainQueue {
    fn drop(&mut self) {
        // SAFETY: this is our one reference to the queue, and its client is alive.
        unsafe { bindings::rd_kafka_queue_destroy(self.native) }
    }
}
