//! What in a cluster's set-up would not survive the loss of a node.

use anymq_core::Result;

use crate::{config::QueueType, connection::Client};

/// AMQP does not tell how many nodes there are, so several hosts in the URL are taken for a cluster.
pub(crate) async fn cluster_risks(client: &Client) -> Result<Vec<String>> {
    let config = &client.config;
    if config.queue_type == QueueType::Quorum || config.address.endpoints().len() == 1 {
        return Ok(Vec::new());
    }
    let risk = "a classic queue lives on one RabbitMQ node, so its group stops while that is down, and publishes to its topic \
                fail; set `backends.amqp.queue_type = \"quorum\"` for new groups, and move the others with `anymq migrate`";
    Ok(vec![risk.into()])
}
