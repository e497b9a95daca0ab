//! The policies of a namespace that drop messages or leave topics behind. Only the admin API can tell of them.

use std::time::Duration;

use anymq_core::{Result, adapter::AdminApi};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Policies {
    message_ttl_in_seconds: Option<u64>,
    subscription_expiration_time_minutes: Option<u64>,
}

impl Policies {
    pub(super) async fn of(api: &AdminApi, tenant: &str, namespace: &str) -> Result<Self> {
        api.get(&["admin", "v2", "namespaces", tenant, namespace], None).await
    }

    pub(super) fn risks(&self, namespace: &str) -> Vec<String> {
        let mut risks = Vec::new();
        if let Some(seconds @ 1..) = self.message_ttl_in_seconds {
            risks.push(format!(
                "Pulsar drops backlogs and dead letters in {namespace} after {seconds}s; run `pulsar-admin namespaces \
                 set-message-ttl {namespace} --messageTTL 0`"
            ));
        }
        if let Some(minutes @ 1..) = self.subscription_expiration_time_minutes {
            risks.push(format!(
                "Pulsar deletes a group in {namespace}, with its backlog and dead letters, after {minutes}m without a member; \
                 run `pulsar-admin namespaces set-subscription-expiration-time {namespace} --time 0`"
            ));
        }
        risks
    }
}

/// How long after its publishing the broker drops a message of this topic, whether or not it is due.
pub(crate) async fn message_ttl(api: &AdminApi, full_name: &str) -> Result<Option<Duration>> {
    let mut path = vec!["admin", "v2", "persistent"];
    path.extend(full_name.trim_start_matches("persistent://").split('/'));
    path.push("messageTTL");
    let seconds: Option<u64> = api.get(&path, Some("applied=true")).await?;
    Ok(seconds.filter(|&seconds| seconds > 0).map(Duration::from_secs))
}
