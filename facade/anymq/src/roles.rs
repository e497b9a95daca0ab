//! Trying what a service of one role needs of the broker, without creating, storing or taking anything.

use anymq_core::{Access, Error, ErrorKind, Group, GroupSpec, Result, Topic};

use crate::context::Context;

/// What a service does with a topic, for [`Mq::check_role`](crate::Mq::check_role).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role<'a> {
    /// It publishes.
    Publisher,
    /// It subscribes as a member of this group.
    Consumer(&'a str),
    /// It calls the topic's servers.
    Caller,
    /// It answers the topic's calls.
    Server,
}

/// One thing that a role needs, and how trying it went.
#[derive(Clone, Debug)]
pub struct Need {
    action: String,
    outcome: Result<()>,
}

impl Need {
    /// What it is, such as "publish to topic 'order.created'".
    pub fn action(&self) -> &str {
        &self.action
    }

    /// False if it cannot be tried without creating something.
    pub fn was_tried(&self) -> bool {
        !self.outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported)
    }

    /// Why it failed: `Auth` for a right that is lacking, and `NotFound` for what is not declared.
    pub fn failure(&self) -> Option<&Error> {
        self.outcome.as_ref().err().filter(|_| self.was_tried())
    }
}

pub(crate) async fn check(cx: &Context, topic: &str, role: Role<'_>) -> Result<Vec<Need>> {
    let topic = cx.config().topic(topic)?;
    let _operation = cx.connection.begin_operation()?;
    let mut needs = Vec::new();
    for access in accesses(&topic, role)? {
        needs.push(Need { action: access.to_string(), outcome: cx.admin.check_access(&access).await });
    }
    let with_inboxes = match role {
        Role::Caller => "open a reply inbox",
        Role::Server => "publish to a reply inbox",
        _ => return Ok(needs),
    };
    let untried = Error::new(ErrorKind::Unsupported, "an inbox exists only while its caller runs");
    needs.push(Need { action: with_inboxes.into(), outcome: Err(untried) });
    Ok(needs)
}

fn accesses(topic: &Topic, role: Role<'_>) -> Result<Vec<Access>> {
    let member = |group| Access::Consume(GroupSpec::durable(topic.clone(), group));
    Ok(match role {
        Role::Publisher => vec![Access::Publish(topic.clone())],
        Role::Consumer(group) => {
            let group = Group::new(group)?;
            vec![member(group.clone()), Access::Publish(topic.dead_letters(&group))]
        }
        Role::Caller => vec![Access::Publish(topic.clone()), Access::Publish(topic.control())],
        Role::Server => vec![
            member(Group::servers()),
            Access::Consume(GroupSpec::broadcast(topic.control())),
            Access::Publish(topic.control()),
        ],
    })
}
