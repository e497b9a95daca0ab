//! Connections that are refused, cut or silent. A standalone broker sends its clients through the address they used.

use std::{future::pending, pin::pin, time::Duration};

use anymq_core::{Backend, ErrorKind, Outbound};
use anymq_integration::{Broker, private::Proxy};
use anymq_pulsar::PulsarBackend;
use futures::poll;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::support::*;

async fn proxy() -> Proxy {
    Proxy::start(Broker::Pulsar.url().trim_start_matches("pulsar://")).await
}

async fn connect_through(proxy: &Proxy) -> Queue {
    connect_with(settings(json!({"url": proxy.address().to_string()}))).await
}

#[tokio::test]
async fn an_address_that_hangs_up_or_stays_silent_is_named_with_its_key() {
    for spoil in [Proxy::cut, Proxy::stall] {
        let proxy = proxy().await;
        spoil(&proxy);
        let (address, second) = (proxy.address().to_string(), Duration::from_secs(1));
        let settings =
            settings(json!({"url": address})).with_connect_timeout(second).with_publish_timeout(second);
        let error = failure(PulsarBackend::default().connect(&settings).await);
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(
            error.message().contains(&address) && error.message().contains("`backends.pulsar.url`"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn one_answering_address_of_several_is_enough() {
    let silent = proxy().await;
    silent.stall();
    let url = [silent.address().to_string(), Broker::Pulsar.url()];
    connect_with(settings(json!({"url": url}))).await.ping().await.unwrap();
}

#[tokio::test]
async fn everything_fails_during_a_cut_and_works_after_it_without_a_leak() {
    let (proxy, spec) = (proxy().await, fresh_group());
    let queue = connect_through(&proxy).await;
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(1)).await;
    let (_, token) = take(&*consumer, 1).await.remove(0).into_parts();
    let connections = proxy.connections();

    proxy.cut();
    let received = consumer.receive(1).await;
    assert!(token.lease().is_revoked());
    let published = try_publish(&queue, spec.topic(), numbered(1)).await.remove(0);
    for error in
        [failure(received), failure(published), failure(consumer.close().await), failure(queue.ping().await)]
    {
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    }

    proxy.resume();
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(2).skip(1)).await;
    let mut seen = numbers(&take(&*consumer, 2).await);
    seen.sort_unstable();
    assert_eq!(seen, [0, 1]);
    until("only the new connections are open", async || proxy.connections() == connections).await;
    queue.close().await.unwrap();
    until("no connection is open", async || proxy.connections() == 0).await;
}

#[tokio::test]
async fn a_silent_connection_times_a_publish_out_and_ends_its_consumer() {
    let (proxy, spec) = (proxy().await, fresh_group());
    let queue = connect_through(&proxy).await;
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(1)).await;
    take(&*consumer, 1).await;

    proxy.stall();
    let deadline = Instant::now() + Duration::from_millis(200);
    let receipts = queue.publish(Outbound::new(spec.topic().clone(), numbered(2).collect(), deadline)).await;
    assert_eq!(
        Vec::from_iter(receipts.into_iter().map(|receipt| failure(receipt).kind())),
        [ErrorKind::Timeout; 2]
    );
    let error = timeout(PATIENCE, consumer.receive(1)).await.unwrap().unwrap_err();
    assert!(error.is_temporary() && error.message().contains("stopped answering"), "{error}");
}

#[tokio::test]
async fn a_send_that_a_close_cuts_off_may_be_stored_and_one_after_the_close_is_not() {
    let (proxy, spec) = (proxy().await, fresh_group());
    let queue = connect_through(&proxy).await;
    // With the producer open, the first poll of the next publish sends its message.
    publish(&queue, spec.topic(), numbered(1)).await;

    proxy.stall();
    let mut in_flight = pin!(try_publish(&queue, spec.topic(), numbered(1)));
    assert!(poll!(&mut in_flight).is_pending());
    queue.close().await.unwrap();
    let cut_off = failure(in_flight.await.remove(0));
    assert_eq!((cut_off.kind(), cut_off.may_be_stored()), (ErrorKind::Closed, true), "{cut_off}");

    let unsent = failure(try_publish(&queue, spec.topic(), numbered(1)).await.remove(0));
    assert_eq!((unsent.kind(), unsent.may_be_stored()), (ErrorKind::Closed, false), "{unsent}");
}

#[tokio::test]
async fn the_io_thread_ends_when_the_client_is_closed_or_dropped() {
    for closes in [true, false] {
        let (queue, spec) = (connect().await, fresh_group());
        let consumer = queue.subscribe(&spec).await.unwrap();
        publish(&queue, spec.topic(), numbered(1)).await;
        let task = queue.io_runtime().unwrap().spawn(pending::<()>());
        if closes {
            queue.close().await.unwrap();
        } else {
            drop((queue, consumer));
        }
        assert!(timeout(PATIENCE, task).await.unwrap().unwrap_err().is_cancelled());
    }
}
