//! What in a cluster's set-up would not survive the loss of a broker.

use std::collections::HashMap;

use anymq_core::Result;

use crate::connection::Connection;

pub(crate) async fn cluster_risks(connection: &Connection) -> Result<Vec<String>> {
    let groups = connection.name_servers.replica_groups().await?;
    let (replicated, alone): (Vec<_>, Vec<_>) = groups.iter().partition(|group| group.has_slaves);
    let mut risks = Vec::new();
    if groups.len() > 1 && !alone.is_empty() {
        let names: Vec<_> = alone.iter().map(|group| format!("{:?}", group.name.as_str())).collect();
        risks.push(format!(
            "RocketMQ's {} has no slave that runs, so its queues stop with its master, and are lost with that one's disk; \
             start a second broker of that name, with `enableControllerMode=true`",
            names.join(" and ")
        ));
    }
    let masters: Vec<_> = replicated.iter().filter_map(|group| group.master.clone()).collect();
    let sockets = &connection.sockets;
    let answers =
        sockets.ask_each(&masters, |master| &master.address, |master| master.settings(sockets)).await;
    // A user may lack the right to read them.
    for settings in answers.into_iter().flatten() {
        for risk in risks_in(&settings) {
            if !risks.iter().any(|known| known == risk) {
                risks.push(risk.into());
            }
        }
    }
    Ok(risks)
}

/// The risks in the settings of a master that has slaves.
fn risks_in(settings: &HashMap<String, String>) -> Vec<&'static str> {
    let is = |key: &str, value: &str| settings.get(key).is_some_and(|set| set == value);
    let mut risks = Vec::new();
    if is("enableDLegerCommitLog", "true") {
        return risks;
    }
    let has_controller = is("enableControllerMode", "true");
    let needs_a_slave = is("brokerRole", "SYNC_MASTER") && !is("inSyncReplicas", "1");
    let waits_for_slaves = needs_a_slave || (has_controller && is("allAckInSyncStateSet", "true"));
    if !waits_for_slaves {
        risks.push(
            "a RocketMQ master confirms a message before a slave has it; set `allAckInSyncStateSet=true` under a \
             controller, or else `brokerRole=SYNC_MASTER` and `inSyncReplicas=2`",
        );
    }
    if !has_controller {
        risks.push(
            "no RocketMQ slave takes over from a master, so its queues stop with it; run controllers, and set \
             `enableControllerMode=true`",
        );
    }
    risks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_must_wait_for_its_slaves_and_have_a_controller() {
        let count = |settings: &str| {
            let pairs = settings.split(' ').filter_map(|pair| pair.split_once('='));
            risks_in(&pairs.map(|(key, value)| (key.into(), value.into())).collect()).len()
        };
        assert_eq!(count("enableControllerMode=true allAckInSyncStateSet=true inSyncReplicas=1"), 0);
        assert_eq!(count("enableControllerMode=true brokerRole=SYNC_MASTER inSyncReplicas=1"), 1);
        assert_eq!(count("brokerRole=SYNC_MASTER inSyncReplicas=2"), 1);
        assert_eq!(count("brokerRole=ASYNC_MASTER inSyncReplicas=1"), 2);
    }
}
