//! What in a cluster's set-up would not survive the loss of a node, and which policies would lose messages.

use anymq_core::{Result, adapter::Version};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{management, policies};
use crate::{
    config::{Config, QueueType},
    connection::Client,
};

const CLASSIC_RISK: &str = "a classic queue lives on one RabbitMQ node, so its group stops while that is down, and publishes to \
                            its topic fail";

const OLDEST_TESTED: Version = Version(3, 10);

/// How many queues a risk names.
const MOST_NAMED: usize = 3;

/// A queue as the management API lists it.
#[derive(Deserialize)]
struct Queue {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    exclusive: bool,
    /// The nodes of a quorum queue.
    members: Option<Vec<IgnoredAny>>,
    #[serde(default, rename = "effective_policy_definition")]
    policy: Value,
}

pub(crate) async fn cluster_risks(client: &Client) -> Result<Vec<String>> {
    let config = &client.config;
    let version = client.consuming.if_open().and_then(|connection| connection.version);
    let mut risks = Vec::from_iter(version.and_then(|version| version.risk("RabbitMQ", OLDEST_TESTED)));
    let Some(api) = &config.admin_api else {
        // Several hosts in the URL are taken for a cluster.
        risks.extend(queue_type_risk(config).filter(|_| config.may_be_cluster()));
        return Ok(risks);
    };
    let nodes: Vec<IgnoredAny> = api.get(&["api", "nodes"], Some("columns=name")).await?;
    let columns = "disable_stats=true&columns=name,type,exclusive,members,effective_policy_definition";
    let queues: Vec<Queue> = management::queues(api, &config.vhost, columns).await?;
    risks.extend(policies::risks(queues.iter().map(|queue| (queue.name.as_str(), &queue.policy))));
    if nodes.len() > 1 {
        risks.extend(risks_in(config, nodes.len(), queues));
    }
    Ok(risks)
}

fn queue_type_risk(config: &Config) -> Option<String> {
    let mend = "set `backends.amqp.queue_type = \"quorum\"` with a new virtual host, and `anymq migrate` each group there";
    (config.queue_type == QueueType::Classic).then(|| format!("{CLASSIC_RISK}; {mend}"))
}

fn risks_in(config: &Config, nodes: usize, mut queues: Vec<Queue>) -> Vec<String> {
    if nodes == 2 {
        return vec!["a RabbitMQ cluster of two nodes stops when either does; add a third".into()];
    }
    if let Some(risk) = queue_type_risk(config) {
        return vec![risk];
    }
    queues.retain(|queue| !queue.exclusive && is_ours(config, &queue.name));
    // The classic ladder of an earlier version only has to run empty.
    let classic = name_some(&queues, |queue| queue.kind == "classic" && !queue.name.starts_with("anymq.."));
    let small = name_some(&queues, |queue| queue.members.as_ref().is_some_and(|members| members.len() < 3));
    let classic = classic.map(|names| {
        format!(
            "{CLASSIC_RISK}; `anymq migrate` the groups of {names} to quorum queues in a new virtual host"
        )
    });
    let small = small.map(|names| {
        format!(
            "a quorum queue on fewer than three RabbitMQ nodes stops when one does; give {names} more with \
             `rabbitmq-queues grow NODE all`"
        )
    });
    classic.into_iter().chain(small).collect()
}

/// Whether anymq has named a queue, or the configuration joins it.
fn is_ours(config: &Config, name: &str) -> bool {
    let mut joined = config.topics.values().flat_map(|topic| topic.queues.values());
    name.contains("..") || joined.any(|queue| queue.0.as_str() == name)
}

fn name_some(queues: &[Queue], is_at_risk: impl Fn(&Queue) -> bool) -> Option<String> {
    let mut names: Vec<_> =
        queues.iter().filter(|queue| is_at_risk(queue)).map(|queue| format!("{:?}", queue.name)).collect();
    if names.len() > MOST_NAMED {
        let others = names.split_off(MOST_NAMED).len();
        return Some(format!("{} and {others} more", names.join(", ")));
    }
    (!names.is_empty()).then(|| names.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::from_tables;

    #[test]
    fn only_queues_of_ours_that_lack_replicas_are_named() {
        let config =
            from_tables(json!({ "queue_type": "quorum" }), json!({ "queues": { "g": "joined" } })).unwrap();
        let queues = json!([
            { "name": "t..old", "type": "classic", "exclusive": false },
            { "name": "joined", "type": "classic", "exclusive": false },
            { "name": "theirs", "type": "classic", "exclusive": false },
            { "name": "t..broadcast", "type": "classic", "exclusive": true },
            { "name": "t..small", "type": "quorum", "exclusive": false, "members": ["a", "b"] },
            { "name": "t..safe", "type": "quorum", "exclusive": false, "members": ["a", "b", "c"] },
        ]);
        let risks = risks_in(&config, 3, serde_json::from_value(queues).unwrap());
        assert!(
            risks[0].contains(r#"groups of "t..old", "joined" to"#)
                && risks[1].contains(r#"give "t..small" more"#),
            "{risks:?}"
        );
        assert!(risks_in(&config, 3, Vec::new()).is_empty());
        assert!(risks_in(&config, 2, Vec::new())[0].contains("add a third"));
    }
}
