//! A producing client that reports on each record from the thread that has read the broker's answer.
//!
//! rdkafka's producers queue their reports for a polling thread, which every publish would then have to wake. This one takes them
//! from librdkafka's `on_acknowledgement` interceptor. Its other events need an [`EventThread`](super::events::EventThread).

#![allow(unsafe_code, reason = "rdkafka has no interceptors, and always has the client copy a payload")]

use std::{
    cell::Cell,
    ffi::{CStr, CString, c_char, c_void},
    marker::PhantomData,
    mem,
    panic::{self, AssertUnwindSafe},
    ptr::null_mut,
    sync::Arc,
    time::Duration,
};

use anymq_core::QueueMessage;
use rdkafka::{
    ClientConfig,
    bindings::{self, rd_kafka_vtype_t::*},
    client::{Client, DefaultClientContext},
    error::{KafkaResult, RDKafkaErrorCode as Code},
    types::{
        RDKafkaRespErr::{self, RD_KAFKA_RESP_ERR_NO_ERROR as OK},
        RDKafkaType,
    },
};

use super::{
    events::EVENTS,
    record::{Record, raw_parts},
};

/// In place of a partition, it has the client choose one by the key.
const ANY_PARTITION: i32 = -1;

const INTERCEPTOR: &CStr = c"anymq";

/// Whoever waits for a record.
pub(crate) trait Report: Send + 'static {
    /// Takes the record's offset, which is negative if the broker has told none, or why the record has failed.
    ///
    /// It runs on any thread, which may hold the client's locks. So it must not block, panic or call the client.
    fn report(self, outcome: Result<i64, Code>);
}

/// What the client carries with a record.
struct Carried<T> {
    /// It keeps the payload alive and in its place.
    message: QueueMessage,
    reference: T,
}

thread_local! {
    /// The [`Carried`] that this thread is handing to a client. If the client refuses it, `enqueue` frees it, so the
    /// interceptor must not.
    static ENQUEUING: Cell<*mut c_void> = const { Cell::new(null_mut()) };
}

/// Dropping it fails the records that have no report yet, and blocks.
pub(crate) struct ProducingClient<T> {
    client: Arc<Client>,
    references: PhantomData<fn(T)>,
}

impl<T: Report> ProducingClient<T> {
    pub(crate) fn new(mut settings: ClientConfig) -> KafkaResult<Self> {
        // Without EVENT_DR, a flush polls the main queue itself and prints the log. Only failures are queued as events, so
        // successes wake no thread.
        let events = EVENTS | bindings::RD_KAFKA_EVENT_DR;
        let native = settings.set("delivery.report.only.error", "true").create_native_config()?;
        // SAFETY: the settings are alive and ours alone, and copy the name. Adding fails only for a name that is taken.
        unsafe {
            bindings::rd_kafka_conf_set_events(native.ptr(), events);
            let name = INTERCEPTOR.as_ptr();
            bindings::rd_kafka_conf_interceptor_add_on_new(native.ptr(), name, Some(on_new::<T>), null_mut());
        }
        let client = Client::new(&settings, native, RDKafkaType::RD_KAFKA_PRODUCER, DefaultClientContext)?;
        Ok(Self { client: Arc::new(client), references: PhantomData })
    }

    /// For all but producing.
    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// Queues the record without blocking. After an error, nothing of it was sent, and no report comes.
    pub(crate) fn enqueue(&self, record: Record<'_, T>) -> Result<(), Code> {
        let topic = CString::new(record.topic).map_err(|_| Code::InvalidTopic)?;
        let carried = Box::new(Carried { message: record.message, reference: record.reference });
        let (payload, payload_length) = raw_parts(carried.message.payload().map(|payload| &payload[..]));
        let (key, key_length) = raw_parts(record.key);
        let carried = Box::into_raw(carried);
        ENQUEUING.set(carried.cast());
        // SAFETY: the client is alive, and each value has the type that its tag asks for. The client copies the topic
        // and the key. It only reads the payload, and only until the report, which takes the box back.
        let outcome = unsafe {
            bindings::rd_kafka_producev(
                self.client.native_ptr(),
                RD_KAFKA_VTYPE_TOPIC,
                topic.as_ptr(),
                RD_KAFKA_VTYPE_PARTITION,
                record.partition.unwrap_or(ANY_PARTITION),
                RD_KAFKA_VTYPE_VALUE,
                payload,
                payload_length,
                RD_KAFKA_VTYPE_KEY,
                key,
                key_length,
                RD_KAFKA_VTYPE_HEADERS,
                record.headers.as_ptr(),
                RD_KAFKA_VTYPE_OPAQUE,
                carried,
                RD_KAFKA_VTYPE_END,
            )
        };
        ENQUEUING.set(null_mut());
        if outcome != OK {
            // SAFETY: the client has kept nothing, and the interceptor has left the box alone.
            drop(unsafe { Box::from_raw(carried) });
            return Err(outcome.into());
        }
        // The client frees them.
        mem::forget(record.headers);
        Ok(())
    }

    /// Waits until each record has its report, or for `timeout`.
    pub(crate) fn flush(&self, timeout: Duration) {
        // SAFETY: the client is alive.
        unsafe { bindings::rd_kafka_flush(self.client.native_ptr(), timeout.as_millis() as i32) };
    }
}

impl<T> Drop for ProducingClient<T> {
    fn drop(&mut self) {
        let all = bindings::RD_KAFKA_PURGE_F_QUEUE | bindings::RD_KAFKA_PURGE_F_INFLIGHT;
        // SAFETY: the client is alive.
        unsafe { bindings::rd_kafka_purge(self.client.native_ptr(), all) };
    }
}

/// librdkafka takes other interceptors only from within this one.
unsafe extern "C" fn on_new<T: Report>(
    client: *mut bindings::rd_kafka_t,
    _: *const bindings::rd_kafka_conf_t,
    _: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> RDKafkaRespErr {
    // SAFETY: the client is being made, and copies the name.
    unsafe {
        let on_acknowledgement = Some(on_acknowledgement::<T> as _);
        bindings::rd_kafka_interceptor_add_on_acknowledgement(
            client,
            INTERCEPTOR.as_ptr(),
            on_acknowledgement,
            null_mut(),
        )
    }
}

/// It is called once for each record that was queued, and also for some of those that are refused at once.
unsafe extern "C" fn on_acknowledgement<T: Report>(
    _: *mut bindings::rd_kafka_t,
    record: *mut bindings::rd_kafka_message_t,
    _: *mut c_void,
) -> RDKafkaRespErr {
    // SAFETY: the record is alive.
    let bindings::rd_kafka_message_t { err, offset, _private: carried, .. } = unsafe { &*record };
    if *carried != ENQUEUING.get() {
        // SAFETY: it is the box of `enqueue`, which has given it up. The client no longer reads the payload.
        let Carried { message, reference } = *unsafe { Box::from_raw(carried.cast::<Carried<T>>()) };
        // A payload from `Bytes::from_owner` runs the user's destructor, and a panic that reached C would end the process.
        _ = panic::catch_unwind(AssertUnwindSafe(|| drop(message)));
        reference.report(if *err == OK { Ok(*offset) } else { Err((*err).into()) });
    }
    OK
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, RecvTimeoutError::Disconnected};

    use anymq_core::Bytes;
    use rdkafka::mocking::MockCluster;

    use super::{super::record::Headers, *};

    const WAIT: Duration = Duration::from_secs(30);

    type Outcome = Result<i64, Code>;

    impl Report for mpsc::Sender<Outcome> {
        fn report(self, outcome: Outcome) {
            _ = self.send(outcome);
        }
    }

    fn connect(servers: &str) -> ProducingClient<mpsc::Sender<Outcome>> {
        let mut settings = ClientConfig::new();
        settings.set("bootstrap.servers", servers).set("message.max.bytes", "1000");
        ProducingClient::new(settings).unwrap()
    }

    /// The channel is disconnected once the record's reference is dropped.
    fn enqueue(
        client: &ProducingClient<mpsc::Sender<Outcome>>,
        partition: i32,
        payload: impl Into<Bytes>,
    ) -> (Result<(), Code>, mpsc::Receiver<Outcome>) {
        let (reference, reports) = mpsc::channel();
        let (headers, message) = (Headers::with_capacity(0), QueueMessage::new(payload.into()));
        let record =
            Record { topic: "t", partition: Some(partition), key: None, headers, message, reference };
        (client.enqueue(record), reports)
    }

    #[test]
    fn a_queued_record_has_one_report_without_a_poll_and_a_refused_one_has_none() {
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("t", 1, 1).unwrap();
        let client = connect(&broker.bootstrap_servers());
        for offset in 0..2 {
            let (queued, reports) = enqueue(&client, 0, "body");
            assert_eq!((queued, reports.recv_timeout(WAIT)), (Ok(()), Ok(Ok(offset))));
            assert_eq!(reports.recv_timeout(WAIT), Err(Disconnected));
        }
        // The client calls the interceptor for the first of these, and not for the second.
        for (partition, bytes, code) in
            [(9, 10, Code::UnknownPartition), (0, 2000, Code::MessageSizeTooLarge)]
        {
            let (queued, reports) = enqueue(&client, partition, vec![7; bytes]);
            assert_eq!((queued, reports.recv_timeout(WAIT)), (Err(code), Err(Disconnected)));
        }
    }

    #[test]
    fn dropping_the_client_fails_what_it_has_queued() {
        let client = connect("");
        let (queued, reports) = enqueue(&client, 0, "body");
        assert_eq!(queued, Ok(()));
        drop(client);
        assert_eq!(reports.iter().collect::<Vec<_>>(), [Err(Code::PurgeQueue)]);
    }

    #[test]
    fn a_record_has_its_report_though_its_payload_panics_when_dropped() {
        struct Owner;
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                b"body"
            }
        }
        impl Drop for Owner {
            fn drop(&mut self) {
                panic!("the payload's destructor");
            }
        }

        let client = connect("");
        let (queued, reports) = enqueue(&client, 0, Bytes::from_owner(Owner));
        assert_eq!(queued, Ok(()));
        drop(client);
        assert_eq!(reports.iter().collect::<Vec<_>>(), [Err(Code::PurgeQueue)]);
    }
}
