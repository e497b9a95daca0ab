//! Arguments that several commands share.

use std::fmt;

use anymq::{Agent, GroupStatus, Mq, MqRemoteClient, Serve};

use crate::{
    failure::{Failure, Outcome},
    output::count,
    session::{GlobalOptions, Session},
    suggest,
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

    /// Does work on a group that must exist. Ctrl-C ends it at once, and a mistyped name gets a suggestion.
    pub(crate) async fn connected<T>(
        &self,
        global: &GlobalOptions,
        work: impl AsyncFnOnce(&Mq) -> Outcome<T>,
    ) -> Outcome<T> {
        let session = self.session(global).await?;
        let explained =
            async |mq: &Mq| suggest::if_mistyped(mq, &self.topic, Some(&self.group), work(mq).await).await;
        session.connected(async |mq| session.stop.interruptible(explained(mq)).await).await
    }

    /// The counts of a group that has no members. The library would wait for them to leave.
    pub(crate) async fn status_if_unused(&self, mq: &Mq) -> Outcome<GroupStatus> {
        let status = mq.status(&self.topic, &self.group).await?;
        match status.members() {
            Some(members @ 1..) => Err(Failure::failed(format!(
                "{self} has {}; stop its subscribers first",
                count(members, "member")
            ))),
            _ => Ok(status),
        }
    }
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group '{}' of topic '{}'", self.group, self.topic)
    }
}

/// The groups of one topic, or all.
#[derive(clap::Args)]
pub(crate) struct TopicChoice {
    /// Only the groups of this topic
    pub(crate) topic: Option<String>,
}

impl TopicChoice {
    /// Starts a command about these groups, unless the topic's name is bad.
    pub(crate) async fn session(&self, global: &GlobalOptions) -> Outcome<Session> {
        let session = global.session()?;
        if let Some(topic) = &self.topic {
            session.validator.check_topic(topic).await?;
        }
        session.warn_if_memory();
        Ok(session)
    }

    /// Refuses a topic that is known not to exist.
    pub(crate) async fn check(&self, mq: &Mq) -> Outcome {
        let Some(topic) = &self.topic else { return Ok(()) };
        let topics = mq.topics().await?;
        if topics.gap().is_some() || topics.items().contains(topic) {
            return Ok(());
        }
        let missing = Failure::NotFound(format!("topic '{topic}' does not exist; `anymq topics` lists them"));
        suggest::if_mistyped(mq, topic, None, Err(missing)).await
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
