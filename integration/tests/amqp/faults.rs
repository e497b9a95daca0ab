//! Cut and silent connections, alarms, the broker's limits, and a crash.

use std::time::Duration;

use anymq_core::{
    ErrorKind, GroupSpec, Outbound, QueueMessage, Topic,
    settings::{Address, Schemes, Section, Url},
};
use anymq_integration::{
    Broker,
    private::{PrivateBroker, Proxy},
    unique,
};
use serde_json::json;
use tokio::{
    net::TcpListener,
    time::{Instant, timeout},
};

use super::support::*;

fn broker_address() -> Address {
    let url = Url::from(Broker::Amqp.url().as_str());
    url.resolve(&Section::new(json!({})), Schemes::new("amqp", 5672), None).unwrap()
}

/// A proxy in front of the running broker, and the URL through it.
async fn proxied() -> (Proxy, String) {
    let target = broker_address().to_string();
    let proxy = Proxy::start(&target).await;
    let url = Broker::Amqp.url().replace(&target, &proxy.address().to_string());
    (proxy, url)
}

#[tokio::test]
async fn a_cut_connection_revokes_its_messages_and_later_calls_connect_again() {
    let ((proxy, url), spec) = (proxied().await, group("cut"));
    let inbox = GroupSpec::broadcast(Topic::inbox(None, &unique("cut")).unwrap());
    let client = Client::with(settings(json!({ "url": url }))).await;
    let (consumer, _replies) = (client.subscribe(&spec).await, client.subscribe(&inbox).await);
    client.send(spec.topic(), ["held"]).await;
    let (_, token) = take(&*consumer, 1).await.remove(0).into_parts();

    proxy.cut();
    until(async || token.lease().is_revoked()).await;
    consumer.ack(token);
    assert!(consumer.receive(1).await.unwrap_err().is_temporary());
    assert!(consumer.close().await.is_err());
    assert!(client.try_send_one(spec.topic(), "lost").await.unwrap_err().is_temporary());

    proxy.resume();
    let consumer = client.subscribe(&spec).await;
    assert_eq!(texts(&*consumer, 1).await, ["held"]);
    client.send(spec.topic(), ["later"]).await;
    assert_eq!(texts(&*consumer, 1).await, ["later"]);
    until(async || client.queue.subscribe(&inbox).await.is_ok()).await;
    client.finish().await;
    until(async || proxy.connections() == 0).await;
}

#[tokio::test]
async fn a_silent_connection_times_publishes_out_and_is_given_up() {
    let ((proxy, url), spec) = (proxied().await, GroupSpec::broadcast(group("silent").topic().clone()));
    let client = Client::with(settings(json!({ "url": url, "heartbeat": "2s" }))).await;
    let consumer = client.subscribe(&spec).await;
    client.send(spec.topic(), ["x"]).await;
    next(&*consumer).await;
    proxy.stall();
    let batch =
        Outbound::new(spec.topic().clone(), vec![seal("x")], Instant::now() + Duration::from_millis(100));
    assert_eq!(client.queue.publish(batch).await.remove(0).unwrap_err().kind(), ErrorKind::Timeout);
    assert!(timeout(PATIENCE, consumer.receive(1)).await.unwrap().unwrap_err().is_temporary());
}

#[tokio::test]
async fn closing_ends_although_the_broker_is_silent() {
    let ((proxy, url), spec) = (proxied().await, group("goodbye"));
    let client = Client::with(settings(json!({ "url": url, "heartbeat": "1h" }))).await;
    client.send(spec.topic(), ["x"]).await;
    proxy.stall();
    timeout(PATIENCE, client.queue.close()).await.unwrap().unwrap();
    assert_eq!(client.queue.ping().await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn a_host_that_never_answers_is_named_or_passed_over() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let silent = listener.local_addr().unwrap().to_string();
    let within =
        |url, millis| settings(json!({ "url": url })).with_connect_timeout(Duration::from_millis(millis));

    let error =
        Client::try_with(within(json!(format!("amqp://me:s3cret@{silent}")), 200)).await.err().unwrap();
    let shown = format!("{error:?}");
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(
        shown.contains(&silent) && shown.contains("backends.amqp.url") && !shown.contains("s3cret"),
        "{shown}"
    );

    Client::with(within(json!([silent, Broker::Amqp.url()]), 6000)).await.queue.ping().await.unwrap();
}

#[tokio::test]
async fn an_alarm_stops_publishers_and_not_consumers() {
    let broker = PrivateBroker::start(Broker::Amqp).await;
    let (client, spec) =
        (Client::with(settings(json!({ "url": broker.url() }))).await, group("alarm").with_prefetch(5));
    client.declare(&spec).await.unwrap();
    client.send(spec.topic(), numbers(0..100)).await;

    broker.rabbitmqctl(&["set_vm_memory_high_watermark", "absolute", "1MB"]).await;
    let other = group("blocked");
    until(async || {
        let batch =
            Outbound::new(other.topic().clone(), vec![seal("x")], Instant::now() + Duration::from_secs(1));
        client.queue.publish(batch).await[0]
            .as_ref()
            .is_err_and(|error| error.message().contains("memory or disk"))
    })
    .await;
    assert!(client.try_send_one(spec.topic(), "refused").await.unwrap_err().is_temporary());
    let consumer = client.subscribe(&spec).await;
    assert_eq!(texts(&*consumer, 100).await, numbers(0..100));

    broker.rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"]).await;
    until(async || client.try_send_one(spec.topic(), "after").await.is_ok()).await;
    assert_eq!(texts(&*consumer, 1).await, ["after"]);
}

#[tokio::test]
async fn an_exclusive_queue_that_the_cluster_forgets_fails_its_consumer_and_can_be_made_again() {
    let broker = PrivateBroker::start(Broker::Amqp).await;
    // Two hosts stand for a cluster.
    let client = Client::with(settings(json!({ "url": [broker.url(), broker.url()] }))).await;
    let topic = group("forgotten").topic().clone();
    let inbox = Topic::inbox(None, &unique("forgotten")).unwrap();
    let mut subscribers = Vec::new();
    for topic in [inbox, topic.control(), topic] {
        let spec = GroupSpec::broadcast(topic);
        subscribers.push((client.subscribe(&spec).await, spec));
    }

    // A node that wakes from a pause does this to the queues of the others.
    let forget =
        "rabbit_db_queue:delete_transient(fun(Queue) -> amqqueue:get_exclusive_owner(Queue) =/= none end).";
    broker.rabbitmqctl(&["eval", forget]).await;
    for (consumer, spec) in subscribers {
        let error = timeout(PATIENCE, consumer.receive(1)).await.expect("the loss is noticed").unwrap_err();
        assert!(error.is_temporary(), "{error}");
        _ = consumer.close().await;
        // As the forgotten inbox ends, the broker may delete the first new one of its name.
        until(async || {
            let Ok(consumer) = client.queue.subscribe(&spec).await else { return false };
            client.send(spec.topic(), ["again"]).await;
            let received = timeout(PATIENCE, consumer.receive(1)).await.expect("a message or a loss comes");
            _ = consumer.close().await;
            received.is_ok()
        })
        .await;
    }
}

#[tokio::test]
async fn a_quorum_queue_that_stalls_is_not_taken_for_empty() {
    let broker = PrivateBroker::setup(Broker::Amqp).start().await;
    let client = Client::with(settings(json!({ "url": broker.url(), "queue_type": "quorum" }))).await;
    let spec = group("stall").with_ordered(true);
    client.declare(&spec).await.unwrap();
    client.send(spec.topic(), numbers(0..200)).await;
    let browser = client.queue.browse(&spec).await.unwrap();
    assert_eq!(texts(&*browser, 1).await, ["0"]);

    // Meanwhile the broker answers that the queue has no messages.
    let stall = format!(
        r#"{{ok, Queue}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{}">>)),
        Leader = amqqueue:get_pid(Queue), sys:suspend(Leader), timer:sleep(3000), sys:resume(Leader)."#,
        queue_of(&spec)
    );
    broker.rabbitmqctl(&["eval", &stall]).await;
    assert_eq!(texts(&*browser, 199).await, numbers(1..200));
}

#[tokio::test]
async fn the_brokers_own_limits_give_errors_that_name_them() {
    let setup = PrivateBroker::setup(Broker::Amqp).setting("max_message_size", 10_000);
    let broker = setup.setting("consumer_timeout", 1000).start().await;
    broker.rabbitmqctl(&["eval", "application:set_env(rabbit, channel_tick_interval, 200)."]).await;
    let (client, spec) = (Client::with(settings(json!({ "url": broker.url() }))).await, group("limits"));
    let consumer = client.subscribe(&spec).await;

    let mut receipts = client.try_send(spec.topic(), vec![seal(vec![0; 10_001]), seal("behind")]).await;
    let (behind, large) = (receipts.remove(1).unwrap_err(), receipts.remove(0).unwrap_err());
    assert!(large.kind() == ErrorKind::TooLarge && large.message().contains("max_message_size"), "{large}");
    assert!(behind.is_temporary(), "{behind}");

    client.send(spec.topic(), ["slow"]).await;
    take(&*consumer, 1).await;
    let error = timeout(PATIENCE, consumer.receive(1)).await.unwrap().unwrap_err();
    assert!(error.is_temporary() && error.message().contains("consumer_timeout"), "{error}");
    assert_eq!(texts(&*client.subscribe(&spec).await, 1).await, ["slow"]);
}

#[tokio::test]
async fn confirmed_and_delayed_messages_survive_a_crash_of_the_broker() {
    let broker = PrivateBroker::start(Broker::Amqp).await;
    let mut groups = Vec::new();
    for queue_type in ["classic", "quorum"] {
        let client = Client::with(settings(json!({ "url": broker.url(), "queue_type": queue_type }))).await;
        let spec = group("crash");
        // RabbitMQ forgets a quorum queue that it made in the last second before a crash. So the queues are made first,
        // and then a delay passes.
        let tall = QueueMessage::text("").with_delay(Duration::from_secs(16));
        client.send(group("ladder").topic(), [tall]).await;
        client.declare(&spec).await.unwrap();
        client.send(spec.topic(), [QueueMessage::text("").with_delay(Duration::from_millis(2100))]).await;
        let consumer = client.subscribe(&spec).await;
        next(&*consumer).await;
        consumer.close().await.unwrap();
        groups.push((client, spec));
    }
    // Each is on a tier whose time ends while the broker is down, with more tiers below.
    let delayed = [(200, 2400), (201, 4400), (202, 6400), (203, 8600)]
        .map(|(number, ms)| QueueMessage::text(number.to_string()).with_delay(Duration::from_millis(ms)));
    for (client, spec) in &groups {
        client.send(spec.topic(), numbers(0..200)).await;
        client.send(spec.topic(), delayed.clone()).await;
    }
    let all_due = anymq_core::now_ms() + 8600;
    broker.kill().await;
    until(async || anymq_core::now_ms() > all_due).await;
    broker.restart().await;
    for (client, spec) in &groups {
        until(async || client.declare(spec).await.is_ok()).await;
        let mut arrived = texts(&*client.subscribe(spec).await, 204).await;
        arrived[200..].sort();
        assert_eq!(arrived, numbers(0..204));
        client.send(spec.topic(), ["after"]).await;
    }
}

#[tokio::test]
async fn one_hosts_refusal_does_not_keep_the_next_from_being_tried() {
    let broker = PrivateBroker::start(Broker::Amqp).await;
    broker.rabbitmqctl(&["add_user", "only-here", "secret"]).await;
    broker.rabbitmqctl(&["set_permissions", "only-here", ".*", ".*", ".*"]).await;
    let hosts =
        [Broker::Amqp.url(), broker.url()].map(|url| url.split(['@', '/']).nth(3).unwrap().to_owned());
    let login = |password| settings(json!({ "url": hosts, "username": "only-here", "password": password }));
    Client::with(login("secret")).await.queue.ping().await.unwrap();
    assert_eq!(Client::try_with(login("wrong")).await.err().unwrap().kind(), anymq_core::ErrorKind::Auth);
}
