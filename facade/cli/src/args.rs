//! Arguments that several commands share.

use anymq::{Agent, Mq, MqRemoteClient, Serve};

use crate::{
    failure::Outcome,
    session::{GlobalOptions, Session},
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
    pub(crate) async fn session(&self, global: &GlobalOptions) -> Outcome<Session> {
        let session = global.session()?;
        session.validator.check_group(&self.topic, &self.group).await?;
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
    pub(crate) async fn session(&self, global: &GlobalOptions) -> Outcome<Session> {
        let session = global.session()?;
        match self {
            Self::Topic(topic) => session.validator.check_topic(topic).await?,
            Self::Agent(agent) => session.validator.check_topic(&agent.topic()).await?,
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
