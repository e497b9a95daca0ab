//! Ports that stay free while a broker starts or is down.

use std::{
    net::{Ipv4Addr, TcpListener},
    ops::Range,
};

/// Below the range from which Linux gives ports to outgoing connections and to listeners on port 0.
const POOL: Range<u16> = 12_000..18_000;
const COUNT: u16 = 5;

/// Consecutive free ports.
#[derive(Debug)]
pub(super) struct Ports {
    first: u16,
    /// Holds the port before the first, which tells tests in any process that these are taken.
    _claim: TcpListener,
}

impl Ports {
    pub(super) fn reserve() -> Self {
        let mut claims: Vec<_> = POOL.step_by(usize::from(COUNT) + 1).collect();
        // A client left over from one test should not find the next test's broker.
        fastrand::shuffle(&mut claims);
        claims.into_iter().find_map(Self::claim).unwrap_or_else(|| panic!("no free ports in {POOL:?}"))
    }

    fn claim(port: u16) -> Option<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok();
        let ports = Self { first: port + 1, _claim: bind(port)? };
        ports.range().all(|port| bind(port).is_some()).then_some(ports)
    }

    pub(super) fn range(&self) -> Range<u16> {
        self.first..self.first + COUNT
    }
}
