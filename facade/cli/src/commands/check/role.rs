//! `anymq check --role`

use anstyle::AnsiColor;
use anymq::{Need, Role};
use serde_json::json;

use crate::{
    failure::{Failure, Outcome},
    json, output,
    session::Session,
    table::{Cell, Table},
};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Try only what a service of this role needs, and create nothing
    #[arg(long, requires = "topic")]
    role: Option<RoleName>,
    /// The topic of that service
    #[arg(long, requires = "role")]
    topic: Option<String>,
    /// The group of a consumer
    #[arg(long, requires = "role")]
    group: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RoleName {
    Publisher,
    Consumer,
    Caller,
    Server,
}

impl Args {
    /// The topic and the role, if one is given.
    pub(super) fn chosen(&self) -> Outcome<Option<(&str, Role<'_>)>> {
        let (Some(name), Some(topic)) = (self.role, &self.topic) else { return Ok(None) };
        let role = match (name, &self.group) {
            (RoleName::Consumer, Some(group)) => Role::Consumer(group),
            (RoleName::Consumer, None) => {
                return Err(Failure::usage("a consumer has a group; name it with --group"));
            }
            (_, Some(_)) => return Err(Failure::usage("only a consumer has a group; leave --group out")),
            (RoleName::Publisher, None) => Role::Publisher,
            (RoleName::Caller, None) => Role::Caller,
            (RoleName::Server, None) => Role::Server,
        };
        Ok(Some((topic, role)))
    }
}

pub(super) async fn check(session: &Session, topic: &str, role: Role<'_>, as_json: bool) -> Outcome {
    let needs =
        session.connected(async |mq| session.stop.interruptible(mq.check_role(topic, role)).await).await?;
    let failures: Vec<_> = needs.iter().filter_map(|need| Some((need.action(), need.failure()?))).collect();
    if as_json {
        let describe = |need: &Need| {
            let error = need.failure().map(ToString::to_string);
            json!({ "action": need.action(), "result": result(need).0, "error": error })
        };
        let needs: Vec<_> = needs.iter().map(describe).collect();
        json::print(
            &json!({ "backend": session.config.backend(), "ok": failures.is_empty(), "needs": needs }),
        )
        .await?;
    } else {
        let mut table = Table::new(["NEED", "RESULT"]);
        for need in &needs {
            let (word, color) = result(need);
            table.push([Cell::new(need.action()), Cell::styled(word, color.on_default())]);
        }
        output::styled(table.to_string())?;
    }
    if failures.is_empty() {
        return Ok(());
    }
    let reasons: Vec<_> =
        failures.iter().map(|(action, error)| format!("cannot {action}: {error}")).collect();
    Err(Failure::failed(reasons.join(". Also ")))
}

fn result(need: &Need) -> (&'static str, AnsiColor) {
    match need.failure() {
        Some(_) => ("failed", AnsiColor::Red),
        None if need.was_tried() => ("ok", AnsiColor::Green),
        None => ("not tried", AnsiColor::Yellow),
    }
}
