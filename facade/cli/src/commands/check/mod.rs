//! `anymq check`

mod role;

use std::time::{Duration, Instant};

use anstyle::AnsiColor;
use anymq::{Capabilities, Feature, Mq, QueueMessage, Support};
use futures::TryStreamExt;
use serde_json::{Map, json};

use super::serve;
use crate::{
    failure::{Failure, Outcome},
    json, output, progress,
    scratch::Scratch,
    session::GlobalOptions,
    table::{Cell, Table},
};

const STEP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "\
It uses two temporary topics, and removes them. It also names what would not survive the loss of a node, or a policy.
With --role it creates nothing, and tries the rights that a service needs on a topic that is declared.

Examples:
  anymq check
  anymq check --backend kafka
  anymq check --config staging.toml --json
  anymq check --role consumer --topic order.created --group billing")]
pub(crate) struct Args {
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    role: role::Args,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        if let Some((topic, role)) = self.role.chosen()? {
            return role::check(&global.session()?, topic, role, self.json).await;
        }
        let session = global.session()?;
        let backend = session.config.backend();
        let spinner = progress::spinner(format!("checking {backend}"));
        let began = Instant::now();
        let checked = session.connected(async |mq| {
            let mut steps = vec![("connect", began.elapsed())];
            let trips =
                Scratch::with(&session.stop, mq, "check", async |scratch| round_trips(mq, scratch).await);
            steps.extend(trips.await?);
            Ok((steps, mq.capabilities().clone(), mq.cluster_risks().await?))
        });
        let (steps, capabilities, risks) = checked.await?;
        drop(spinner);
        let report = Report { backend, steps, capabilities, risks };
        if self.json {
            json::print(&report.to_json()).await?
        } else {
            report.print()?
        }
        session.warn_if_memory();
        Ok(())
    }
}

async fn round_trips(mq: &Mq, scratch: &mut Scratch) -> Outcome<[(&'static str, Duration); 3]> {
    let (arrivals, mut arrived) = tokio::sync::mpsc::unbounded_channel();
    let subscribing = mq.subscribe(&scratch.messages, Scratch::GROUP).start(move |delivery| {
        _ = arrivals.send(delivery.into_message());
        async { Ok(()) }
    });
    scratch.subscription = Some(subscribing.await?);
    scratch.server = Some(serve::echo(mq.serve(&scratch.calls)).start().await?);
    let server = mq.remote(&scratch.calls);

    let message = timed("message", async || {
        let sent = mq
            .publish(&scratch.messages, QueueMessage::text("ping").with_key("k").with_header("h", "v"))
            .await?;
        while let Some(message) = arrived.recv().await {
            if message.message_id() == sent.message_id() {
                return Ok(message == *sent.message());
            }
        }
        Ok(false)
    });
    let call = timed("call", async || Ok(server.invoke::<String>("ping").await? == "ping"));
    let stream = timed("stream", async || {
        Ok(server.stream::<u8>([1, 2, 3]).await?.try_collect::<Vec<_>>().await? == [1, 2, 3])
    });
    Ok([message.await?, call.await?, stream.await?])
}

/// Times the second of two trips, as the first also sets up producers and the inbox.
async fn timed(
    step: &'static str,
    mut comes_back_unchanged: impl AsyncFnMut() -> anymq::Result<bool>,
) -> Outcome<(&'static str, Duration)> {
    let mut took = Duration::ZERO;
    for _ in 0..2 {
        let began = Instant::now();
        match tokio::time::timeout(STEP_TIMEOUT, comes_back_unchanged()).await {
            Ok(Ok(true)) => took = began.elapsed(),
            Ok(Ok(false)) => {
                return Err(Failure::failed(format!("the {step} did not come back as it was sent")));
            }
            Ok(Err(error)) => return Err(error.context(format!("the {step} failed")).into()),
            Err(_) => {
                let text =
                    format!("the {step} did not come back within {STEP_TIMEOUT:?}; run with -v for the logs");
                return Err(Failure::failed(text));
            }
        }
    }
    Ok((step, took))
}

struct Report<'a> {
    backend: &'a str,
    steps: Vec<(&'static str, Duration)>,
    capabilities: Capabilities,
    risks: Vec<String>,
}

impl Report<'_> {
    fn to_json(&self) -> serde_json::Value {
        let support = |feature: Feature| (feature.to_string(), json!(self.capabilities.support(feature)));
        let features: Map<_, _> = Feature::all().map(support).collect();
        let mut report =
            json!({ "backend": self.backend, "ok": true, "features": features, "risks": self.risks });
        for (step, took) in &self.steps {
            report[format!("{step}_us")] = json!(took.as_micros() as u64);
        }
        report
    }

    fn print(&self) -> Outcome {
        let mut steps = Table::new(["STEP", "RESULT", "TIME"]);
        for (step, took) in &self.steps {
            let ok = Cell::styled("ok", AnsiColor::Green.on_default());
            steps.push([Cell::new(step), ok, Cell::new(format!("{:.2} ms", took.as_secs_f64() * 1e3))]);
        }
        let mut features = Table::new(["FEATURE", "SUPPORT"]);
        for feature in Feature::all() {
            let support = match self.capabilities.support(feature) {
                Support::Supplied => Cell::styled("supplied by anymq", AnsiColor::Cyan.on_default()),
                native @ Support::Native => Cell::styled(native, AnsiColor::Green.on_default()),
                lacking => Cell::styled(lacking, AnsiColor::Yellow.on_default()),
            };
            features.push([Cell::new(feature), support]);
        }
        let mut text = format!("backend: {}\n\n{steps}\n{features}", self.backend);
        if !self.risks.is_empty() {
            let mut risks = Table::new(["RISK"]);
            for risk in &self.risks {
                risks.push([Cell::styled(risk, AnsiColor::Yellow.on_default())]);
            }
            text = format!("{text}\n{risks}");
        }
        output::styled(text)
    }
}
