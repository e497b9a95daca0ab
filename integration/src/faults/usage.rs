//! What this process holds, for finding leaks.

use std::fs;

use tokio::runtime::Handle;

use crate::private::Proxy;

/// The proxy's share is left out, since a broker also connects to itself through it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    tasks: usize,
    /// These include the connections to the broker, and no consumer outlives its connection.
    descriptors: usize,
}

impl Usage {
    pub(super) fn now(proxy: &Proxy) -> Self {
        let connections = proxy.connections();
        let descriptors = fs::read_dir("/proc/self/fd").expect("Linux lists descriptors").count();
        Self {
            tasks: Handle::current().metrics().num_alive_tasks().saturating_sub(connections),
            descriptors: descriptors.saturating_sub(2 * connections),
        }
    }

    /// Whether no count is more than `allowance` above the earlier one.
    pub(super) fn is_within(self, earlier: Self, allowance: usize) -> bool {
        self.tasks <= earlier.tasks + allowance && self.descriptors <= earlier.descriptors + allowance
    }
}
