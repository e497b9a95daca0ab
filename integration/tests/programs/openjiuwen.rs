//! Both directions against openJiuwen's released Python package, on Pulsar.

use std::{process::Stdio, time::Duration};

use anymq::{Agent, ErrorKind, HandlerResult, Mq, MqRemoteClient, Request, Server};
use anymq_integration::{Broker, cli::Running, peers, unique};
use anymq_testkit::{Seen, eventually};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use serde_json::{Value, json, value::RawValue};
use tokio::process::Command;

use super::support::connect;

/// One test's agent `echo`, in an environment of its own.
struct Stage {
    prefix: String,
    mq: Mq,
}

impl Stage {
    async fn new() -> Self {
        let prefix = unique("ojw");
        Self { mq: connect(&format!("prefix = {prefix:?}\n{}", Broker::Pulsar.toml())).await, prefix }
    }

    fn python(&self, mode: &str) -> Running {
        let mut command = Command::from(peers::python());
        command.arg(peers::script("ojw_peer.py")).args([
            mode,
            &Broker::Pulsar.url(),
            "--fix-errors",
            "--timeout",
            "40",
        ]);
        Running::spawn(
            command
                .args(["--env-prefix", &self.prefix])
                .current_dir(std::env::temp_dir())
                .stdout(Stdio::piped()),
        )
    }

    async fn python_server(&self) -> Running {
        let mut server = self.python("server");
        assert!(server.line().await.is_some_and(|line| line.contains("ready")), "{}", server.stderr());
        // It says so before its subscription exists.
        let topic = Agent::new("echo").topic();
        eventually("the Python server to subscribe", || async {
            self.mq.status(&topic, "default").await.is_ok()
        })
        .await;
        server
    }

    fn client(&self) -> MqRemoteClient {
        self.mq.remote_agent(&Agent::new("echo"))
    }

    /// Does what `ojw_peer.py server` does. Gives the ids of the calls that it invokes.
    async fn rust_server(&self) -> (Server, Seen<String>) {
        let (stopped, invoked) = (Seen::default(), Seen::default());
        let (stopped_streams, note) = (stopped.clone(), invoked.clone());
        let echo = move |request: Request<Value>| {
            note.push(request.id().to_owned());
            let (order, stopped) = (request.into_payload(), stopped.clone());
            async move {
                if let Some(tag) = order.get("stopped") {
                    return Ok(json!({"stopped": stopped.now().contains(tag)}));
                }
                pause(&order, "sleep", stopped).await;
                order["fail"].as_str().map_or(Ok(order.clone()), |text| Err(text.into()))
            }
        };
        let count = move |request: Request<Value>| {
            let (order, stopped) = (request.into_payload(), stopped_streams.clone());
            let numbers = stream::iter(0..order["count"].as_u64().unwrap_or(3));
            std::future::ready(Ok(numbers.then(move |number| chunk(number, order.clone(), stopped.clone()))))
        };
        (
            self.mq.serve_agent(&Agent::new("echo")).on_invoke(echo).on_stream(count).start().await.unwrap(),
            invoked,
        )
    }
}

async fn chunk(number: u64, order: Value, stopped: Seen<Value>) -> HandlerResult<Value> {
    pause(&order, "delay", stopped).await;
    if order["fail_at"] == number {
        Err(format!("failed at {number}").into())
    } else {
        Ok(json!({"i": number}))
    }
}

/// Sleeps for the seconds under `key`, and notes the order's tag if it is cancelled meanwhile.
async fn pause(order: &Value, key: &str, stopped: Seen<Value>) {
    struct Note(Seen<Value>, Option<Value>);
    impl Drop for Note {
        fn drop(&mut self) {
            self.1.take().into_iter().for_each(|tag| self.0.push(tag));
        }
    }
    if let Some(seconds) = order[key].as_f64() {
        let mut note = Note(stopped, order.get("tag").cloned());
        tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
        note.1.take();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pythons_client_passes_its_eleven_checks_against_a_rust_server() {
    let stage = Stage::new().await;
    let _server = stage.rust_server().await;
    let (mut client, mut passed) = (stage.python("client"), 0);
    while let Some(line) = client.line().await {
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["ok"], true, "{line}");
        passed += 1;
    }
    assert_eq!((passed, client.wait().await.code()), (11, Some(0)), "{}", client.stderr());
    stage.mq.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rust_client_passes_the_same_checks_against_pythons_server() {
    let stage = Stage::new().await;
    let (_server, echo) = (stage.python_server().await, stage.client());
    let round_trip = async |value: Value| assert_eq!(echo.invoke::<Value>(&value).await.unwrap(), value);
    round_trip(json!({"query": "hello", "conversation_id": "c1"})).await;
    round_trip(json!({"query": "上海 é 😀"})).await;
    round_trip(json!({"at": {"__type__": "datetime", "value": "2026-01-02T03:04:05.678901"}})).await;
    round_trip(json!({"n": [i64::MAX, i64::MIN, 0.1, 1e300], "none": null})).await;
    join_all((0..32).map(|k| round_trip(json!({"k": k})))).await;
    let huge = RawValue::from_string(format!("1{}", "0".repeat(40))).unwrap();
    assert_eq!(echo.invoke::<Box<RawValue>>(&huge).await.unwrap().get(), huge.get());

    let numbered = |count| (0..count).map(|i| json!({"i": i})).collect::<Vec<_>>();
    for count in [20, 0] {
        let chunks = echo.stream::<Value>(json!({"count": count})).await.unwrap();
        assert_eq!(chunks.try_collect::<Vec<_>>().await.unwrap(), numbered(count));
    }

    let failed_call = echo.invoke::<Value>(json!({"fail": "boom"})).await.unwrap_err();
    let mut chunks: Vec<_> =
        echo.stream::<Value>(json!({"count": 5, "fail_at": 2})).await.unwrap().collect().await;
    for (error, text) in [(failed_call, "boom"), (chunks.pop().unwrap().unwrap_err(), "failed at 2")] {
        assert!(
            (error.kind(), error.code()) == (ErrorKind::Remote, 110_213) && error.message().contains(text),
            "{error:?}"
        );
    }
    assert_eq!(chunks.into_iter().map(Result::unwrap).collect::<Vec<_>>(), numbered(2));

    // The round trip behind each request makes sure that its handler has begun.
    let hour = Duration::from_secs(3600);
    let call = echo.invoke::<Value>(json!({"sleep": 3600, "tag": "call"})).timeout(hour).into_future();
    tokio::select! {
        biased;
        reply = call => panic!("{reply:?}"),
        () = round_trip(json!(1)) => {}
    }
    let stream = echo.stream::<Value>(json!({"delay": 3600, "tag": "stream"})).await.unwrap();
    round_trip(json!(2)).await;
    drop(stream);
    for tag in ["call", "stream"] {
        eventually(tag, || async {
            echo.invoke::<Value>(json!({"stopped": tag})).await.unwrap()["stopped"] == true
        })
        .await;
    }
    stage.mq.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_python_server_and_a_rust_server_share_the_calls() {
    let stage = Stage::new().await;
    let (_python, (_rust, by_rust), echo) =
        (stage.python_server().await, stage.rust_server().await, stage.client());
    let answers = join_all((0..200).map(|k| echo.invoke::<Value>(json!({"k": k})).into_future())).await;
    for (k, answer) in answers.into_iter().enumerate() {
        assert_eq!(answer.unwrap(), json!({"k": k}));
    }
    assert!((1..200).contains(&by_rust.now().len()), "the Rust server ran {} of 200", by_rust.now().len());
    stage.mq.shutdown().await.unwrap();
}
