//! Request and reply.

use std::time::Duration;

use anymq::{ErrorKind, InvokeQueueMessage, Mq, QueueMessage, Request, StreamQueueMessage, codes};
use anymq_core::{Resource, TopicKind};
use futures::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};

use super::{services::*, support::*};
use crate::{
    kit::Kit,
    seen::{Seen, eventually},
    tap::Tap,
};

pub(super) async fn the_very_first_call_of_a_new_client_is_answered(kit: Kit) {
    let topic = kit.topic();
    let _server = Log::start(&kit.mq().await, &topic).await;
    for payload in [json!(0), json!(""), json!({}), json!(null), json!({"上海": [1.5, u64::MAX]})] {
        let mq = kit.mq().await;
        assert_eq!(mq.remote(&topic).invoke::<Value>(&payload).await.unwrap(), payload);
        mq.shutdown().await.unwrap();
    }
}

pub(super) async fn a_handlers_failure_reaches_the_caller_with_its_code_and_text(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let _server = Log::start(&kit.mq().await, &topic).await;
    for (then, code, text) in FAILURES {
        let outcome = mq.remote(&topic).invoke::<Value>(json!({"then": then})).await;
        assert_eq!(refused(outcome, ErrorKind::Remote, text).code(), code);
    }
    refused(mq.remote(&topic).invoke::<u32>("text").await, ErrorKind::Decode, "expected u32");
}

pub(super) async fn the_deadline_reaches_the_handler_and_cancels_it(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let clock = kit.topic();
    let remaining = async |request: Request<()>| {
        Ok((request.remaining(), request.message().header("h").map(String::from)))
    };
    let _clock = mq.serve(&clock).on_invoke(remaining).start().await.unwrap();
    let ask = |timeout| {
        mq.remote(&clock).invoke::<(Option<Duration>, String)>(()).header("h", "v").timeout(timeout)
    };
    let (left, header) = ask(HOUR).await.unwrap();
    assert!((HOUR / 2..HOUR + SECOND).contains(&left.unwrap()) && header == "v");
    assert_eq!(ask(Duration::ZERO).await.unwrap().0, None);

    let (_server, log) = Log::start(&mq, &topic).await;
    mq.remote(&topic).invoke::<u32>(1).await.unwrap();
    let error = refused(
        mq.remote(&topic).invoke::<()>(hang("slow")).timeout(4 * SECOND).await,
        ErrorKind::Timeout,
        "took the call",
    );
    assert_eq!((error.code(), log.cancelled.at_least(1).await), (codes::TIMEOUT, vec!["slow".into()]));
}

pub(super) async fn a_request_waits_for_an_absent_server_and_a_timeout_says_that_none_answered(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (server, log) = Log::start(&mq, &topic).await;
    mq.remote(&topic).invoke::<u32>(1).await.unwrap();
    server.close().await.unwrap();
    refused(
        mq.remote(&topic).invoke::<()>(hang("stale")).timeout(3 * SECOND).await,
        ErrorKind::Timeout,
        "no server",
    );
    let waiting = mq.remote(&topic).stream::<u64>(json!({"count": 2})).await.unwrap();
    let _server = log.serve(&mq, &topic).start().await.unwrap();
    assert_eq!(read(waiting).await.0, [0, 1]);
    assert!(log.begun.now().is_empty(), "an expired request must not run");
}

pub(super) async fn dropping_calls_cancels_them_on_saturated_and_newly_joined_servers(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let log = Log::default();
    let start = async || log.serve(&kit.mq().await, &topic).concurrency(2).start().await.unwrap();
    let _servers = (start().await, start().await);
    let call = |name| tokio::spawn(mq.remote(&topic).invoke::<()>(hang(name)).timeout(HOUR).into_future());
    let calls: Vec<_> = (0..24).map(call).collect();
    log.begun.at_least(2).await;
    let _late = start().await;
    calls.iter().for_each(tokio::task::JoinHandle::abort);
    // These pass only when the places that the hanging calls took are free again.
    for (number, answer) in
        join_all((0..24).map(|number| mq.remote(&topic).invoke::<usize>(number).into_future()))
            .await
            .into_iter()
            .enumerate()
    {
        assert_eq!(answer.unwrap(), number);
    }
    eventually("every handler to be cancelled", || async {
        log.cancelled.now().len() == log.begun.now().len()
    })
    .await;
}

/// Opens a stream that hangs and drops it. Gives its request, which is held back, once a server has heard its STOP.
async fn stopped_request((mq, tap): (&Mq, &Tap), server_tap: &Tap, topic: &str) -> QueueMessage {
    let held = Seen::default();
    let hold = held.clone();
    tap.tamper(TopicKind::Plain, move |batch| {
        batch.into_iter().for_each(|message| hold.push(message));
        Ok(Vec::new())
    });
    drop(mq.remote(topic).stream::<u64>(hang("stopped")).timeout(HOUR).await.unwrap());
    server_tap
        .received
        .until("the STOP", |received| received.iter().any(|(kind, _)| *kind == TopicKind::Control))
        .await;
    held.at_least(2).await.remove(0)
}

pub(super) async fn a_stop_that_overtakes_its_request_keeps_it_from_running(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let (serving, server_tap) = kit.tapped().await;
    let topic = kit.topic();
    let (_server, log) = Log::start(&serving, &topic).await;
    let request = stopped_request((&mq, &tap), &server_tap, &topic).await;
    let key = request.key().unwrap().to_owned();
    send(&serving, &topic, [request]).await;
    // The same key keeps this call behind the stopped one.
    tap.tamper(TopicKind::Plain, move |batch| {
        Ok(batch.into_iter().map(|message| message.with_key(&key)).collect())
    });
    mq.remote(&topic).invoke::<u32>(1).await.unwrap();
    assert_eq!(log.begun.now(), [""; 0]);
}

pub(super) async fn a_server_that_missed_the_stop_is_told_again(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let (serving, server_tap) = kit.tapped().await;
    let topic = kit.topic();
    let (early, log) = Log::start(&serving, &topic).await;
    let request = stopped_request((&mq, &tap), &server_tap, &topic).await;
    early.close().await.unwrap();
    let _late = log.serve(&serving, &topic).start().await.unwrap();
    let joined = tokio::time::Instant::now();
    send(&serving, &topic, [request]).await;
    assert_eq!(log.cancelled.at_least(1).await, ["stopped"]);
    assert!(joined.elapsed() < 55 * SECOND, "it ended only because the server gave the reader up for dead");
}

pub(super) async fn a_request_that_is_delivered_twice_runs_once(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let topic = kit.topic();
    let (serving, server_tap) = kit.tapped().await;
    let runs = Seen::default();
    let note = runs.clone();
    let handler = move |request: Request<u32>| {
        std::future::ready(Ok(*request.payload()).inspect(|&number| note.push(number)))
    };
    let server = serving.serve(&topic).on_invoke(handler).start().await.unwrap();
    tap.tamper(TopicKind::Plain, |batch| Ok([batch.clone(), batch].concat()));
    for number in 0..5 {
        assert_eq!(mq.remote(&topic).invoke::<u32>(number).await.unwrap(), number);
    }
    server_tap.received.at_least(10).await;
    server.close().await.unwrap();
    assert_eq!(runs.now(), [0, 1, 2, 3, 4]);
}

pub(super) async fn an_idempotent_call_survives_the_crash_of_its_server(kit: Kit) {
    let mq = kit.mq().await;
    let (doomed, tap) = kit.tapped().await;
    let topic = kit.topic();
    let log = Log::default();
    let _doomed = log.serve(&doomed, &topic).idempotent(true).start().await.unwrap();
    let call = tokio::spawn(mq.remote(&topic).invoke::<String>(hang("call")).timeout(HOUR).into_future());
    let mut chunks =
        mq.remote(&topic).stream::<u64>(json!({"count": 3, "then": "hang"})).timeout(HOUR).await.unwrap();
    assert_eq!(chunks.by_ref().take(3).map(Result::unwrap).collect::<Vec<_>>().await, [0, 1, 2]);
    log.begun.at_least(2).await;
    tap.crash();
    let heir = kit.mq().await.serve(&topic).idempotent(true).on_invoke(async |_: Request<Value>| Ok("heir"));
    let _heir =
        heir.on_stream(async |_: Request<Value>| Ok(stream::iter(0..5).map(Ok))).start().await.unwrap();
    assert_eq!(call.await.unwrap().unwrap(), "heir");
    let (rest, end) = read(chunks).await;
    assert_eq!((rest, end.ok()), (vec![3, 4], Some(())));
}

pub(super) async fn calls_in_flight_are_limited_at_both_ends(kit: Kit) {
    let (mq, _) = kit.configured("limits.calls = 3").await;
    let topic = kit.topic();
    let log = Log::default();
    let (serving, tap) = kit.tapped().await;
    let _server = log.serve(&serving, &topic).concurrency(2).start().await.unwrap();
    let mut streams =
        join_all((0..3).map(|name| mq.remote(&topic).stream::<u64>(hang(name)).timeout(HOUR).into_future()))
            .await;
    refused(
        mq.remote(&topic).invoke::<u32>(1).timeout(SECOND / 5).await,
        ErrorKind::Overloaded,
        "limits.calls",
    );
    tap.received
        .until("three requests", |received| {
            received.iter().filter(|(kind, _)| *kind == TopicKind::Plain).count() == 3
        })
        .await;
    let running = log.begun.at_least(2).await;
    assert_eq!(running.len(), 2);
    drop(streams.remove(running[0].parse().unwrap()));
    assert_eq!(log.begun.at_least(3).await.len(), 3);
    streams.clear();
    assert_eq!(mq.remote(&topic).invoke::<u32>(1).await.unwrap(), 1);
}

pub(super) async fn ten_thousand_calls_of_which_half_time_out_leave_nothing_behind(kit: Kit) {
    let (mq, _) = kit.configured("limits.calls = 1000").await;
    let topic = kit.topic();
    let silent = kit.topic();
    let _server = Log::start(&mq, &topic).await;
    mq.declare(&silent, "default").await.unwrap();
    let call = async |number: u32| match number % 2 {
        0 => assert_eq!(mq.remote(&topic).invoke::<u32>(number).timeout(HOUR).await.unwrap(), number),
        _ => assert!(
            mq.remote(&silent).invoke::<u32>(number).timeout(SECOND / 4).await.unwrap_err().is_temporary()
        ),
    };
    stream::iter(0..10_000).for_each_concurrent(500, call).await;
    assert_eq!(mq.calls_in_flight(), 0);
}

pub(super) async fn a_shutdown_ends_calls_and_removes_the_inbox_and_late_replies_harm_nothing(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let serving = kit.mq().await;
    let topic = kit.topic();
    let (_server, log) = Log::start(&serving, &topic).await;
    let call = tokio::spawn(mq.remote(&topic).invoke::<()>(hang("call")).into_future());
    log.begun.at_least(1).await;
    let inbox = tap.created.now().into_iter().find_map(|created| match created {
        Resource::Group(spec) => Some(spec.topic().to_string()),
        _ => None,
    });
    let inbox = inbox.unwrap();
    assert!(!serving.stale_inboxes().await.unwrap().contains(&inbox));
    mq.shutdown().await.unwrap();
    assert_eq!(refused(call.await.unwrap(), ErrorKind::Closed, "shut down").code(), codes::STOPPED);
    assert_eq!(log.cancelled.at_least(1).await, ["call"]);
    assert!(matches!(&tap.removed.now()[..], [Resource::Topic(removed)] if removed.as_str() == inbox));

    let request =
        json!({"__class__": "DmqRequestMessage", "message_id": "late", "reply_topic": inbox, "payload": 1});
    send(&serving, &topic, [QueueMessage::json(&request).unwrap()]).await;
    assert_eq!(serving.remote(&topic).invoke::<u32>(2).await.unwrap(), 2);
}

pub(super) async fn an_undecodable_request_or_reply_harms_no_other_call(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let (serving, server_tap) = kit.tapped().await;
    let topic = kit.topic();
    let _server = Log::start(&serving, &topic).await;
    let astray = r#"{"__class__": "DmqRequestMessage", "message_id": "m", "reply_topic": "no/where"}"#;
    send(
        &mq,
        &topic,
        [QueueMessage::default(), QueueMessage::new(vec![0xff]), "[]".into(), "{}".into(), astray.into()],
    )
    .await;
    let spoil = |batch: Vec<QueueMessage>| {
        let spoilt = |message: QueueMessage| {
            message.clone().with_payload(message.decode_text().unwrap().replace("\"spoil\"", "NaN"))
        };
        Ok([QueueMessage::text("garbage").with_message_id("garbage").with_timestamp_ms(1)]
            .into_iter()
            .chain(batch.into_iter().map(spoilt))
            .collect())
    };
    let both = || async {
        tokio::join!(
            mq.remote(&topic).invoke::<Value>("spoil").into_future(),
            mq.remote(&topic).invoke::<u32>(1).into_future()
        )
    };

    tap.tamper(TopicKind::Plain, spoil);
    let (spoilt, fine) = both().await;
    assert_eq!((refused(spoilt, ErrorKind::Remote, "NaN").code(), fine.unwrap()), (codes::REMOTE_HANDLER, 1));
    tap.stop_tampering();
    server_tap.tamper(TopicKind::Inbox, spoil);
    let (spoilt, fine) = both().await;
    refused(spoilt, ErrorKind::Decode, "NaN");
    assert_eq!(fine.unwrap(), 1);
    eventually("all to be acked", || async { mq.status(&topic, "default").await.unwrap().backlog() == 0 })
        .await;
}

pub(super) async fn a_server_can_refuse_to_reply_anywhere_but_to_an_inbox(kit: Kit) {
    let mq = kit.mq().await;
    let victim = kit.topic();
    mq.declare(&victim, "g").await.unwrap();
    let (guarded, tap) = kit.tapped().await;
    let topic = kit.topic();
    let log = Log::default();
    let _server =
        log.serve(&guarded, &topic).concurrency(1).reply_to_inboxes_only(true).start().await.unwrap();
    let request = |id: &str, payload: Value| {
        let request = json!({"__class__": "DmqRequestMessage", "message_id": id, "reply_topic": victim, "payload": payload});
        QueueMessage::json(&request).unwrap()
    };
    // The server runs one call at a time, so it would have sent the echo before it answers the call after it.
    send(&mq, &topic, [request("echo", json!("astray"))]).await;
    tap.received.at_least(1).await;
    assert_eq!(mq.remote(&topic).invoke::<u32>(1).await.unwrap(), 1);
    assert_eq!(mq.status(&victim, "g").await.unwrap().backlog(), 0, "a reply reached an ordinary topic");

    send(&mq, &topic, [request("hang", hang("astray"))]).await;
    tap.received.at_least(3).await;
    assert_eq!((mq.remote(&topic).invoke::<u32>(1).await.unwrap(), log.begun.now().len()), (1, 0));
}

pub(super) async fn nested_calls_on_one_topic_do_not_deadlock(kit: Kit) {
    // The burst is more than the server holds, and takes all of the caller's permits.
    let (mq, _) = kit.configured("limits.prefetch = 4\nlimits.calls = 20").await;
    let topic = kit.topic();
    let inner = mq.remote(&topic);
    let handler = move |request: Request<String>| {
        let inner = inner.clone();
        async move {
            Ok(match request.payload().split_at(1) {
                (name, "") => name.to_owned(),
                (name, rest) => format!("{name}({})", inner.invoke::<String>(rest).await?),
            })
        }
    };
    let _server = mq.serve(&topic).concurrency(1).on_invoke(handler).start().await.unwrap();
    let call = |names: &str| mq.remote(&topic).invoke::<String>(names).timeout(HOUR).into_future();
    for answer in join_all((0..30).map(|_| call("ABC"))).await {
        assert_eq!(answer.unwrap(), "A(B(C))");
    }
    refused(call(&"A".repeat(40)).await, ErrorKind::Remote, "end the recursion");
}

pub(super) async fn local_messages_get_their_id_and_their_failure_written_back(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let _server = Log::start(&mq, &topic).await;
    let invoke = async |payload: Value| {
        let mut message = InvokeQueueMessage::new(QueueMessage::json(&payload).unwrap());
        let reply = message.send::<Value>(&mq, &topic).await;
        assert!(uuid::Uuid::parse_str(message.message_id()).is_ok());
        assert_eq!(
            reply.as_ref().map_or_else(|error| (error.code(), error.message()), |_| (0, "")),
            (message.error_code(), message.error_msg())
        );
        reply.map_err(|error| (error.code(), error.to_string()))
    };
    for full in [json!(true), json!(" "), json!("0"), json!([null]), json!([[]]), json!({"a": null})] {
        assert_eq!(invoke(full.clone()).await, Ok(full));
    }
    for empty in [json!(null), json!(false), json!(0), json!(-0.0), json!(""), json!([]), json!({})] {
        assert_eq!(invoke(empty).await, Err((codes::HANDLER, "response is empty".into())));
    }
    assert_eq!(invoke(json!({"then": "fail"})).await, Err((codes::HANDLER, "boom".into())));
    assert_eq!(invoke(json!({"then": "code"})).await, Err((418, "teapot".into())));

    let mut message = StreamQueueMessage::new(
        QueueMessage::json(&json!({"count": 2, "then": "fail"})).unwrap().with_message_id("given"),
    );
    for _ in 0..2 {
        let (chunks, end) = read(message.send(&mq, &topic).await.unwrap()).await;
        assert_eq!(
            (chunks, end.is_err(), message.message_id(), message.error_code()),
            (vec![0, 1], true, "given", 0)
        );
    }
}

pub(super) async fn asking_a_server_for_the_wrong_shape_fails_with_110212(kit: Kit) {
    let mq = kit.mq().await;
    let single = kit.topic();
    let streaming = kit.topic();
    let _single = mq.serve(&single).on_invoke(async |_: Request<()>| Ok(1)).start().await.unwrap();
    let _streaming = mq
        .serve(&streaming)
        .on_stream(async |_: Request<()>| Ok(stream::iter([Ok(1)])))
        .start()
        .await
        .unwrap();
    let mut invoke = InvokeQueueMessage::new(QueueMessage::default());
    let mut stream = StreamQueueMessage::new(QueueMessage::default());
    refused(invoke.send::<u32>(&mq, &streaming).await, ErrorKind::Remote, "use `stream`");
    refused(stream.send::<u32>(&mq, &single).await, ErrorKind::Remote, "use `invoke`");
    assert_eq!((invoke.error_code(), stream.error_code()), (codes::HANDLER, codes::HANDLER));
}
