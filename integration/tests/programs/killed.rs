//! Servers that get `kill -9` in mid-call.

use std::time::Duration;

use anymq::Request;
use anymq_integration::{
    Broker,
    cli::{Running, command},
    unique,
};

use super::support::{connect, file_with, on_each_broker};

on_each_broker!(an_idempotent_call_survives_kill_9_of_its_server);
async fn an_idempotent_call_survives_kill_9_of_its_server(broker: Broker) {
    let (config, topic, mq) = (file_with(&broker.toml()), unique("killed"), connect(&broker.toml()).await);
    // The loop ends by itself once the server, and with it the pipe, is gone.
    let working = "echo working >&2; while printf ' '; do sleep 0.2; done";
    let mut serve = command();
    serve.arg("--config").arg(config.path()).args(["serve", &topic, "--idempotent", "--exec", working]);
    let mut doomed = Running::ready(&mut serve).await;
    let call =
        tokio::spawn(mq.remote(&topic).invoke::<u32>(20).timeout(Duration::from_secs(180)).into_future());
    doomed.wait_for_stderr("working").await;
    doomed.kill().await;

    let heir =
        mq.serve(&topic).idempotent(true).on_invoke(async |request: Request<u32>| Ok(request.payload() + 1));
    let heir = heir.start().await.unwrap();
    assert_eq!(call.await.unwrap().unwrap(), 21);
    heir.close().await.unwrap();
    mq.shutdown().await.unwrap();
}
