//! Messages for one group, and scheduled retries.

use std::time::Duration;

use anymq_core::{ErrorKind, QueueMessage, Resource, engine::Lifecycle, now_ms};

use super::support::*;

#[tokio::test]
async fn a_message_for_a_missing_group_fails_also_behind_unconfirmed_ones() {
    for client in Client::of_each_queue_type().await {
        let spec = group("returned");
        client.declare(&spec).await.unwrap();
        for _ in 0..20 {
            let earlier = client.try_send(spec.topic(), numbers(0..50).into_iter().map(seal).collect());
            let lost = client.try_send(spec.topic(), vec![seal("lost").with_only_group(Some("missing"))]);
            let (earlier, mut lost) = futures::join!(earlier, lost);
            assert!(earlier.iter().all(Result::is_ok), "{earlier:?}");
            assert_eq!(lost.remove(0).unwrap_err().kind(), ErrorKind::NotFound);
        }
        client.finish().await;
    }
}

#[tokio::test]
async fn a_delayed_message_for_a_missing_group_fails_alone() {
    let (client, spec) = (Client::new().await, group("alone"));
    let consumer = client.subscribe(&spec).await;
    let delayed = |group| {
        seal(QueueMessage::text(group).with_delay(Duration::from_millis(500))).with_only_group(Some(group))
    };
    let mut receipts = client.try_send(spec.topic(), vec![delayed("missing"), delayed("g")]).await;
    assert_eq!(receipts.remove(0).unwrap_err().kind(), ErrorKind::NotFound);
    receipts.remove(0).unwrap();
    assert_eq!(texts(&*consumer, 1).await, ["g"]);
    client.finish().await;
}

#[tokio::test]
async fn a_retry_comes_back_with_its_count_and_fails_once_its_group_is_removed() {
    for client in Client::of_each_queue_type().await {
        let retries = group("retry").retries().unwrap();
        let consumer = client.subscribe(&retries).await;
        let message = seal("again");
        let retry = |wait_ms| {
            vec![message.clone().into_retry(2, Some(now_ms() + wait_ms)).with_only_group(Some("hold"))]
        };
        for wait_ms in [0, 500] {
            client.try_send(retries.topic(), retry(wait_ms)).await.remove(0).unwrap();
            let (restored, attempts) = next(&*consumer).await.restore_from_retry();
            assert_eq!((restored.with_only_group(None), attempts), (message.clone(), 2));
        }
        assert_eq!(client.queue.count_delayed(retries.topic()).await.unwrap(), None);

        consumer.close().await.unwrap();
        until(async || client.queue.remove(&Resource::Group(retries.clone())).await.is_ok()).await;
        for wait_ms in [0, 500] {
            let error = client.try_send(retries.topic(), retry(wait_ms)).await.remove(0).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
        }
        assert_eq!(client.queue.backlog(&retries).await.unwrap_err().kind(), ErrorKind::NotFound);
        client.finish().await;
    }
}
