//! `anymq invoke` and `anymq stream`

use std::time::Duration;

use anymq::OpenStream;
use futures::StreamExt;

use crate::{
    args::{AgentName, Endpoint},
    failure::{Failure, Outcome},
    input::{self, Encoding},
    json::{self, Json},
    output,
    session::{GlobalOptions, Session},
    values,
};

pub(super) const INVOKE_EXAMPLES: &str = r#"Examples:
  anymq invoke shout '"hello"'
  anymq invoke pricing '{"sku": "A7", "count": 2}' --timeout 5s
  anymq invoke --agent helper - < request.json"#;

pub(super) const STREAM_EXAMPLES: &str = r#"Ctrl-C or a closed pipe cancels the call on its server.

Examples:
  anymq stream echo '[1, 2, 3]'
  anymq stream --agent helper '{"query": "hello"}' --timeout 2m"#;

pub(super) fn usage(command: &str) -> String {
    format!("anymq {command} [OPTIONS] <TOPIC> <JSON>\n       anymq {command} [OPTIONS] --agent <ID> <JSON>")
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's topic; leave it out with --agent
    #[arg(value_name = "TOPIC", allow_negative_numbers = true)]
    first: Option<String>,
    /// The payload, or - to read it from stdin
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    second: Option<String>,
    #[command(flatten)]
    agent_name: AgentName,
    /// How long to wait for the reply, or for each chunk; 0 is no limit [default: `timeouts.call`, 30s]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    timeout: Option<Duration>,
}

impl Args {
    pub(crate) async fn invoke(self, global: &GlobalOptions) -> Outcome {
        let (session, endpoint, payload) = self.prepare(global).await?;
        let called = session.connected(async |mq| {
            let mut call = endpoint.client(mq).invoke(payload);
            if let Some(timeout) = self.timeout {
                call = call.timeout(timeout);
            }
            let reply: Json = session.stop.interruptible(call).await?;
            output::line(json::one_line(&reply)).await
        });
        called.await
    }

    pub(crate) async fn stream(self, global: &GlobalOptions) -> Outcome {
        let (session, endpoint, payload) = self.prepare(global).await?;
        let called = session.connected(async |mq| {
            let mut call = endpoint.client(mq).stream(payload);
            if let Some(timeout) = self.timeout {
                call = call.timeout(timeout);
            }
            session.stop.interruptible(print_chunks(call)).await
        });
        called.await
    }

    async fn prepare(&self, global: &GlobalOptions) -> Outcome<(Session, Endpoint, Json)> {
        let (endpoint, text) = match (self.agent_name.endpoint(), &self.first, &self.second) {
            (None, Some(topic), Some(text)) => (Endpoint::Topic(topic.clone()), text),
            (Some(agent), Some(text), None) => (agent, text),
            (Some(_), _, Some(_)) => return Err(Failure::usage("give a TOPIC or --agent, not both")),
            _ => {
                return Err(Failure::usage(
                    "give a TOPIC, or --agent ID, and then the JSON payload, such as '{}'",
                ));
            }
        };
        let session = endpoint.session(global).await?;
        let payload = if text == "-" {
            let text = session
                .stop
                .interruptible(input::read_all(Encoding::Text, session.config.max_payload()))
                .await?;
            serde_json::from_slice(&text)
                .map_err(|error| Failure::failed(format!("stdin is not JSON: {error}")))?
        } else {
            serde_json::from_str(text).map_err(|error| {
                Failure::usage(format!(
                    "the payload is not JSON: {error}; write text in quotes, as in '\"hello\"'"
                ))
            })?
        };
        Ok((session, endpoint, payload))
    }
}

async fn print_chunks(call: OpenStream<Json>) -> Outcome {
    let mut arrivals = call.await?.ready_chunks(256);
    while let Some(arrived) = arrivals.next().await {
        let mut lines = String::new();
        for chunk in arrived {
            match chunk {
                Ok(chunk) => lines += &(json::one_line(&chunk) + "\n"),
                Err(error) => {
                    // The chunks before the failure are still printed.
                    output::data(lines.into()).await?;
                    return Err(error.into());
                }
            }
        }
        output::data(lines.into()).await?;
    }
    Ok(())
}
