//! The figures of groups. A queue tells its ready messages and consumers at once. The management API knows more, some seconds late.

use std::collections::HashMap;

use anymq_core::{Figures, GroupSpec, Result, adapter::OptionalExt};
use serde::Deserialize;

use crate::{
    admin::{AdminChannel, management},
    connection::Client,
    names,
};

const COLUMNS: &str = "columns=name,messages_ready,messages_unacknowledged,consumers,head_message_timestamp,\
                       message_stats.publish_details,message_stats.ack_details,message_stats.deliver_no_ack_details";

/// Up to this many queues are each asked for themselves, and so are up to date.
const MOST_ASKED: usize = 300;

/// Up to this many are looked up in the management API one by one, since a virtual host may have very many others.
const FEW: usize = 3;

/// A queue that is new has no statistics yet.
#[derive(Deserialize)]
struct Statistics {
    name: String,
    messages_ready: Option<u64>,
    messages_unacknowledged: Option<u64>,
    consumers: Option<u64>,
    /// In seconds. It is null or empty for a quorum queue, and for an empty one.
    #[serde(default)]
    head_message_timestamp: serde_json::Value,
    #[serde(default)]
    message_stats: serde_json::Value,
}

pub(super) async fn inspect(client: &Client, groups: &[GroupSpec]) -> Result<Vec<Option<Figures>>> {
    let mut queues = Vec::new();
    for spec in groups {
        queues.push(
            names::queue(&client.config, spec.topic(), spec.group().ok_or_else(|| spec.not_found())?)?.name,
        );
    }
    let statistics = statistics(client, &queues).await?;
    let asks_each = groups.len() <= MOST_ASKED;
    let mut admin = AdminChannel::open(client).await?;
    let mut all = Vec::new();
    for name in &queues {
        let known = statistics.get(name.as_str());
        let mut figures = known.map(figures_of).unwrap_or_default();
        if asks_each || figures.backlog.is_none() {
            let Some(queue) = admin.count_queue(name).await? else {
                all.push(None);
                continue;
            };
            figures.backlog = Some(queue.message_count().into());
            figures.members = Some(queue.consumer_count().into());
        }
        if figures.members == Some(0) {
            figures.unacked = Some(0);
        }
        all.push(Some(figures));
    }
    Ok(all)
}

fn figures_of(statistics: &Statistics) -> Figures {
    let mut figures = Figures::default();
    figures.backlog = statistics.messages_ready;
    figures.unacked = statistics.messages_unacknowledged;
    figures.members = statistics.consumers;
    // Its counters and its backlog are sampled at different moments, so rates that were worked out from them would be wrong.
    let rate = |name: &str| statistics.message_stats[name]["rate"].as_f64().unwrap_or(0.0);
    figures.rates = Some((rate("publish_details"), rate("ack_details") + rate("deliver_no_ack_details")));
    figures.oldest_ms =
        statistics.head_message_timestamp.as_u64().map(|seconds| seconds.saturating_mul(1000));
    figures
}

async fn statistics(
    client: &Client,
    queues: &[lapin::types::ShortString],
) -> Result<HashMap<String, Statistics>> {
    let config = &client.config;
    let mut found: Vec<Statistics> = Vec::new();
    match &config.admin_api {
        Some(api) if queues.len() <= FEW => {
            for name in queues {
                found.extend(
                    api.get(&["api", "queues", &config.vhost, name.as_str()], Some(COLUMNS))
                        .await
                        .optional()?,
                );
            }
        }
        Some(api) => found = management::queues(api, &config.vhost, COLUMNS).await?,
        None => {}
    }
    Ok(found.into_iter().map(|queue| (queue.name.clone(), queue)).collect())
}
