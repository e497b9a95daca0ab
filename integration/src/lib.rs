//! Support for the tests that run anymq on real brokers.

mod broker;
pub mod cli;
pub mod database;
pub mod driver;
pub mod faults;
pub mod peers;
pub mod private;
pub mod program;

pub use broker::{Broker, sqlite_toml, unique};

/// The memory of a process that no file backs, in MiB. Linux only.
pub fn resident_mib(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).expect("the process runs");
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse::<u64>().ok());
    kib.expect("the kernel reports it") / 1024
}
