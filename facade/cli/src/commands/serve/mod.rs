//! `anymq serve`

mod exec;

use anymq::{Request, Serve};
use clap::{ArgGroup, value_parser};
use futures::stream;

use crate::{
    args::{AgentName, Endpoint},
    failure::Outcome,
    json::Json,
    output,
    session::GlobalOptions,
    values,
};

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("endpoint").args(["topic", "agent"]).required(true),
    group = ArgGroup::new("answer").args(["echo", "exec"]).required(true),
    after_help = "\
Writes `ready` on stderr once it serves. Output that is not JSON is sent as a JSON string.

Examples:
  anymq serve echo --echo
  anymq serve shout --exec 'tr a-z A-Z'
  anymq serve count --exec 'seq \"$(cat)\"'
  anymq serve --agent helper --agent-version 1 --exec ./agent.py"
)]
pub(crate) struct Args {
    /// The topic to answer calls on
    topic: Option<String>,
    #[command(flatten)]
    agent_name: AgentName,
    /// Reply with the payload; stream an array element by element
    #[arg(long)]
    echo: bool,
    /// Run `sh -c CMD` for each call, with the JSON on stdin. Its stdout is the reply, or one chunk a line. It gets
    /// ANYMQ_MESSAGE_ID, ANYMQ_DEADLINE_MS, ANYMQ_REMAINING_MS and ANYMQ_HEADERS
    #[arg(long, value_name = "CMD", value_parser = values::shell_command)]
    exec: Option<String>,
    /// Send the command's output as text, unchanged, even where it reads as JSON
    #[arg(long, requires = "exec", conflicts_with = "echo")]
    text: bool,
    /// Let another server run a call again if this one dies
    #[arg(long)]
    idempotent: bool,
    /// How many calls run at once [default: 256, or 64 with --exec]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        let endpoint = self.agent_name.endpoint().unwrap_or(Endpoint::Topic(self.topic.unwrap_or_default()));
        let session = endpoint.session(global).await?;
        let served = session.connected(async |mq| {
            let options = endpoint.server(mq).idempotent(self.idempotent);
            let output = exec::Output { limit: mq.config().max_payload(), is_text: self.text };
            let mut options = match &self.exec {
                // Each command takes four descriptors, of the 1,024 that a process often has.
                Some(script) => exec::answer(options.concurrency(64), script, output),
                None => echo(options),
            };
            if let Some(concurrency) = self.concurrency {
                options = options.concurrency(concurrency.into());
            }
            let server = session.stop.interruptible(options.start()).await?;
            output::note("ready");
            tokio::select! {
                _ = server.closed() => {}
                () = session.stop.requested() => {}
            }
            Ok(server.close().await?)
        });
        served.await
    }
}

/// Replies with the payload. A stream has an array's elements, or else the payload alone.
pub(super) fn echo(options: Serve) -> Serve {
    options.on_invoke(async |request: Request<Json>| Ok(request.into_payload())).on_stream(
        async |request: Request<Json>| {
            let payload = request.into_payload();
            let chunks: Vec<Json> = serde_json::from_str(payload.get()).unwrap_or_else(|_| vec![payload]);
            Ok(stream::iter(chunks.into_iter().map(Ok)))
        },
    )
}
