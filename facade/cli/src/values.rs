//! Arguments that several commands share, and the parsers of their values.

use std::time::Duration;

use anymq::{Agent, Mq, MqRemoteClient, Serve};

use crate::{
    failure::Outcome,
    session::{Global, Session},
};

/// A durable group.
#[derive(clap::Args)]
pub(crate) struct GroupName {
    /// The topic, such as order.created
    pub(crate) topic: String,
    /// The group, such as billing
    pub(crate) group: String,
}

impl GroupName {
    /// Starts a command about this group, unless one of its names is bad.
    pub(crate) async fn session(&self, global: &Global) -> Outcome<Session> {
        let session = global.session()?;
        session.rehearsal.group(&self.topic, &self.group).await?;
        session.warn_if_memory();
        Ok(session)
    }
}

#[derive(clap::Args)]
pub(crate) struct AgentName {
    /// An openJiuwen agent, in place of TOPIC
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    agent: Option<String>,
    /// The agent's version
    #[arg(long, value_name = "V", requires = "agent")]
    agent_version: Option<String>,
}

impl AgentName {
    pub(crate) fn endpoint(&self) -> Option<Endpoint> {
        let version = self.agent_version.as_deref().unwrap_or_default();
        self.agent.as_ref().map(|id| Endpoint::Agent(Agent::new(id).with_version(version)))
    }
}

/// Where calls go.
pub(crate) enum Endpoint {
    Topic(String),
    Agent(Agent),
}

impl Endpoint {
    /// Starts a command about this endpoint, unless its name is bad.
    pub(crate) async fn session(&self, global: &Global) -> Outcome<Session> {
        let session = global.session()?;
        match self {
            Self::Topic(topic) => session.rehearsal.topic(topic).await?,
            Self::Agent(agent) => session.rehearsal.topic(&agent.topic()).await?,
        }
        session.warn_if_memory();
        Ok(session)
    }

    pub(crate) fn client(&self, mq: &Mq) -> MqRemoteClient {
        match self {
            Self::Topic(topic) => mq.remote(topic),
            Self::Agent(agent) => mq.remote_agent(agent),
        }
    }

    pub(crate) fn server(&self, mq: &Mq) -> Serve {
        match self {
            Self::Topic(topic) => mq.serve(topic),
            Self::Agent(agent) => mq.serve_agent(agent),
        }
    }
}

/// A duration as `mq.toml` writes it, or zero.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    // To humantime a capital M is a month, which nobody means here.
    let parsed = humantime::parse_duration(&text.trim().to_lowercase());
    parsed
        .map(|duration| duration.min(CENTURY))
        .map_err(|_| "give a number with its unit, such as 500ms, 30s, 5m or 2h".into())
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| "it must be above zero".into())
}

/// A shell command. An empty one, as from an unset variable, would succeed for every message.
pub(crate) fn shell_command(text: &str) -> Result<String, String> {
    if text.trim().is_empty() { Err("the command is empty".into()) } else { Ok(text.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_forgive_spaces_and_capitals() {
        for (text, seconds) in [("30s", 30), (" 30 s ", 30), ("5M", 300), ("1h 1m", 3660), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert!(duration("30").is_err() && duration("-1s").is_err() && positive_duration("0s").is_err());
    }
}
