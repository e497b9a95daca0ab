//! Which servers of a cluster are not worth asking. All of one connection's sockets report here.
//!
//! With one name server and one broker there is no other to ask, so nothing is noted.

use std::collections::{HashMap, HashSet};

use cheetah_string::CheetahString;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Health {
    is_cluster: watch::Sender<bool>,
    /// The addresses that have failed, and not answered since.
    shunned: Mutex<HashSet<CheetahString>>,
    /// The address of each replica group's latest master.
    masters: Mutex<HashMap<CheetahString, CheetahString>>,
    /// The addresses of masters that were replaced.
    deposed: watch::Sender<HashSet<CheetahString>>,
}

impl Health {
    pub(crate) fn is_cluster(&self) -> bool {
        *self.is_cluster.borrow()
    }

    pub(crate) async fn wait_until_cluster(&self) {
        _ = self.is_cluster.subscribe().wait_for(|&is_cluster| is_cluster).await;
    }

    pub(super) fn note_cluster(&self) {
        self.is_cluster.send_if_modified(|is_cluster| !std::mem::replace(is_cluster, true));
    }

    pub(crate) fn is_shunned(&self, address: &CheetahString) -> bool {
        self.shunned.lock().contains(address)
    }

    pub(super) fn note_outcome(&self, address: &CheetahString, has_answered: bool) {
        if has_answered {
            self.shunned.lock().remove(address);
        } else if self.is_cluster() {
            self.shunned.lock().insert(address.clone());
        }
    }

    /// Notes the master that the name servers list for a replica group.
    pub(crate) fn note_master(&self, group: &CheetahString, address: &CheetahString) {
        let former = self.masters.lock().insert(group.clone(), address.clone());
        self.deposed.send_if_modified(|deposed| {
            deposed.remove(address);
            let Some(former) = former.filter(|former| former != address) else { return false };
            tracing::info!(%group, master = %address, "RocketMQ has a new master");
            deposed.insert(former)
        });
    }

    /// Waits until the master at this address has been replaced. A frozen one would keep its callers for their whole timeout.
    pub(super) async fn wait_until_deposed(&self, address: &CheetahString) {
        _ = self.deposed.subscribe().wait_for(|deposed| deposed.contains(address)).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_server_is_shunned_only_in_a_cluster_and_until_it_answers() {
        let (health, address) = (Health::default(), CheetahString::from("a1"));
        health.note_outcome(&address, false);
        assert!(!health.is_shunned(&address));
        health.note_cluster();
        health.note_outcome(&address, false);
        assert!(health.is_shunned(&address));
        health.note_outcome(&address, true);
        assert!(!health.is_shunned(&address));
    }

    #[test]
    fn a_master_is_deposed_while_another_has_its_place() {
        let health = Health::default();
        let is_deposed_after = |master: &str| {
            health.note_master(&"a".into(), &master.into());
            health.wait_until_deposed(&"a1".into()).now_or_never().is_some()
        };
        assert_eq!(["a1", "a1", "a2", "a1"].map(is_deposed_after), [false, false, true, false]);
    }
}
