//! The metrics, as Prometheus reads them. Each test has a recorder of its own, on its one thread.

use std::{future::pending, time::Duration};

use anymq::{HandlerError, MessageQueueConfig, MessageQueueFactory, Mq, QueueMessage, Request, RetryPolicy};
use futures::{StreamExt, TryStreamExt, stream};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

async fn recorded(test: impl AsyncFnOnce(Mq, PrometheusHandle)) {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    test(MessageQueueFactory::new().create(&MessageQueueConfig::memory()).await.unwrap(), recorder.handle())
        .await;
}

/// Each line is a series without `anymq_` and the backend's label, and its value.
#[track_caller]
fn assert_has(prometheus: &PrometheusHandle, lines: &[&str]) {
    let page = prometheus.render().replace("anymq_", "").replace("backend=\"memory\"", "").replace("{,", "{");
    for line in lines {
        assert!(page.replace('"', "").lines().any(|has| has == *line), "{line} is not in:\n{page}");
    }
}

#[tokio::test(start_paused = true)]
async fn messages_are_counted_and_timed_on_their_whole_way() {
    recorded(async |mq, prometheus| {
        let subscribe = mq.subscribe("t", "g").retry(RetryPolicy::attempts(3)).limit(2);
        let subscription = subscribe.start(async |delivery| {
            sleep(2 * SECOND).await;
            if delivery.message().body() == b"bad" { Err(HandlerError::new("no")) } else { Ok(()) }
        });
        let subscription = subscription.await.unwrap();
        assert_has(&prometheus, &["dead_lettered_total{topic=t,group=g} 0"]);

        mq.publish("t", "good").await.unwrap();
        let short_lived = QueueMessage::text("late").with_ttl(SECOND);
        let one_invalid = [short_lived, QueueMessage::default().with_priority(10), "bad".into()];
        mq.publish_all("t", one_invalid).await.into_result().unwrap_err();
        sleep(SECOND).await;
        assert_has(&prometheus, &["handle_in_flight{topic=t,group=g} 1"]);
        subscription.closed().await.unwrap();
        assert_has(
            &prometheus,
            &[
                "published_total{topic=t,outcome=ok} 3",
                "published_total{topic=t,outcome=error} 1",
                "publish_seconds_count{topic=t} 2",
                "publish_in_flight{topic=t} 0",
                "handled_total{topic=t,group=g,outcome=ok} 1",
                "handled_total{topic=t,group=g,outcome=error} 3",
                "handle_seconds_sum{topic=t,group=g} 8",
                "handle_in_flight{topic=t,group=g} 0",
                "retried_total{topic=t,group=g} 2",
                "dead_lettered_total{topic=t,group=g} 1",
                "expired_total{topic=t,group=g} 1",
            ],
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn calls_are_counted_at_both_ends_and_no_label_names_an_inbox() {
    recorded(async |mq, prometheus| {
        let server = mq.serve("s").on_invoke(async |request: Request<u8>| match request.payload() {
            0 => Ok(()),
            1 => Err(HandlerError::new("no")),
            _ => pending().await,
        });
        let server =
            server.on_stream(async |request: Request<u32>| Ok(stream::iter(0..*request.payload()).map(Ok)));
        let (server, remote) = (server.start().await.unwrap(), mq.remote("s"));
        for argument in 0..3 {
            assert_eq!(remote.invoke::<()>(argument).timeout(SECOND).await.is_ok(), argument == 0);
        }
        remote.stream::<u32>(3).await.unwrap().try_collect::<Vec<_>>().await.unwrap();
        remote.stream::<u32>(u32::MAX).await.unwrap().next().await.unwrap().unwrap();
        server.close().await.unwrap();
        assert_has(
            &prometheus,
            &[
                "called_total{topic=s,outcome=ok} 2",
                "called_total{topic=s,outcome=error} 2",
                "called_total{topic=s,outcome=cancelled} 1",
                "call_seconds_sum{topic=s} 1",
                "call_in_flight{topic=s} 0",
                "served_total{topic=s,outcome=ok} 2",
                "served_total{topic=s,outcome=error} 1",
                "served_total{topic=s,outcome=cancelled} 2",
                "serve_in_flight{topic=s} 0",
            ],
        );
        assert!(!prometheus.render().contains(".."), "{}", prometheus.render());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_consumer_counts_as_a_reconnect() {
    recorded(async |mq, prometheus| {
        let _subscription = mq.subscribe("t", "g").start(async |_| Ok(())).await.unwrap();
        mq.remove_topic("t").await.unwrap();
        sleep(Duration::from_millis(1)).await;
        assert_has(&prometheus, &["reconnects_total{} 1", "reconnecting{} 1"]);
        sleep(SECOND).await;
        assert_has(&prometheus, &["reconnects_total{} 1", "reconnecting{} 0"]);
    })
    .await;
}

#[tokio::test]
async fn topics_beyond_the_first_thousand_share_one_label() {
    recorded(async |mq, prometheus| {
        for number in 0..1500 {
            mq.publish(&format!("t{number}"), "").await.unwrap();
        }
        let lines =
            ["published_total{topic=t999,outcome=ok} 1", "published_total{topic=(other),outcome=ok} 500"];
        assert_has(&prometheus, &lines);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_counted_while_it_lasts() {
    recorded(async |mq, prometheus| {
        let patient = mq.subscribe("t", "g").prefetch(1).retry(RetryPolicy::attempts(2).backoff(60 * SECOND));
        let _subscription = patient.start(async |_| Err(HandlerError::new("no"))).await.unwrap();
        assert_has(&prometheus, &["stalled{topic=t,group=g} 0"]);
        mq.publish("t", "x").await.unwrap();
        sleep(30 * SECOND).await;
        assert_has(&prometheus, &["stalled{topic=t,group=g} 1"]);
        sleep(60 * SECOND).await;
        assert_has(&prometheus, &["stalled{topic=t,group=g} 0"]);
    })
    .await;
}
