//! What in a cluster's set-up would not survive the loss of a bookie, and which policies lose messages. Only the admin API can tell.

use std::collections::{BTreeSet, HashMap};

use anymq_core::{
    Error, ErrorKind, Result,
    adapter::{AdminApi, Version},
};
use serde::{Deserialize, de::IgnoredAny};

use super::policies::Policies;
use crate::connection::Cluster;

const OLDEST_TESTED: Version = Version(3, 3);

/// Over how many bookies a ledger is spread, and how many must have an entry before it is confirmed.
#[derive(Deserialize)]
struct Persistence {
    #[serde(rename = "bookkeeperEnsemble")]
    ensemble: usize,
    #[serde(rename = "bookkeeperAckQuorum")]
    ack_quorum: usize,
}

#[derive(Deserialize)]
struct Bookies {
    bookies: Vec<IgnoredAny>,
}

pub(crate) async fn cluster_risks(cluster: &Cluster) -> Result<Vec<String>> {
    let config = &cluster.config;
    let mut risks =
        Vec::from_iter(cluster.version().and_then(|version| version.risk("Pulsar", OLDEST_TESTED)));
    let Some(api) = &config.admin_api else { return Ok(risks) };
    let bookies = api.get::<Bookies>(&["admin", "v2", "bookies", "all"], None).await?.bookies.len();
    let names = &config.names;
    let mut namespaces = BTreeSet::from([(&names.tenant, &names.namespace)]);
    for topic in names.topics.values() {
        namespaces.insert((
            topic.tenant.as_ref().unwrap_or(&names.tenant),
            topic.namespace.as_ref().unwrap_or(&names.namespace),
        ));
    }
    for (tenant, namespace) in namespaces {
        risks.extend(Policies::of(api, tenant, namespace).await?.risks(&format!("{tenant}/{namespace}")));
        if bookies == 1 {
            continue;
        }
        let persistence =
            match api.get(&["admin", "v2", "namespaces", tenant, namespace, "persistence"], None).await? {
                Some(own) => own,
                None => default_persistence(api).await?,
            };
        risks.extend(risk_in(&format!("{tenant}/{namespace}"), &persistence, bookies));
    }
    Ok(risks)
}

async fn default_persistence(api: &AdminApi) -> Result<Persistence> {
    let settings: HashMap<String, Option<String>> =
        api.get(&["admin", "v2", "brokers", "configuration", "runtime"], None).await?;
    let number = |key: &str| {
        let number = settings.get(key).and_then(|value| value.as_ref()?.parse().ok());
        number.ok_or_else(|| {
            Error::new(ErrorKind::Backend, format!("Pulsar does not tell its `{key}`; leave `admin_url` out"))
        })
    };
    Ok(Persistence {
        ensemble: number("managedLedgerDefaultEnsembleSize")?,
        ack_quorum: number("managedLedgerDefaultAckQuorum")?,
    })
}

fn risk_in(namespace: &str, persistence: &Persistence, bookies: usize) -> Option<String> {
    let mend = format!("`pulsar-admin namespaces set-persistence {namespace} -e 2 -w 2 -a 2`");
    if persistence.ack_quorum < 2 {
        Some(format!("Pulsar confirms a message in {namespace} that only one bookie has; run {mend}"))
    } else if persistence.ensemble >= bookies {
        Some(format!(
            "Pulsar needs all of its {bookies} bookies for {namespace}, so publishes stop when one does; add a bookie, or with \
             three or more run {mend}"
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_needs_two_bookies_and_a_ledger_one_to_spare() {
        let risk = |ensemble, ack_quorum| risk_in("a/b", &Persistence { ensemble, ack_quorum }, 3);
        assert_eq!(risk(2, 2), None);
        assert!(risk(2, 1).unwrap().contains("only one bookie"));
        assert!(risk(3, 2).unwrap().contains("all of its 3 bookies"));
    }
}
