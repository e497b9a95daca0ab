//! The message that every contender sends: an id, three headers, and a body that starts with the id.

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};

/// The header for the id, where a client has no field for it.
pub const ID: &str = "id";
pub const HEADERS: [(&str, &str); 3] =
    [("tenant", "acme"), ("origin", "checkout-eu"), ("trace", "4bf92f3577b34da6")];

/// What anymq adds to each message, with values of the usual length.
pub const ANYMQ_ID: &str = "anymq-id";
pub const ANYMQ_TIMESTAMP: &str = "anymq-timestamp";
pub const ANYMQ_APP_ID: (&str, &str) = ("anymq-app-id", "exe");
pub const ANYMQ_PRODUCER: (&str, &str) = ("anymq-producer", "localhost-12345-a1b2c3");

/// What it adds to a request, where the broker has no field for it. A reply has the first.
pub const ANYMQ_CONTENT_TYPE: (&str, &str) = ("anymq-content-type", "application/json");
pub const ANYMQ_EXPIRES_AT: (&str, &str) = ("anymq-expires-at", "4102444800000");

pub fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

pub struct Message {
    pub id: u64,
    pub key: Option<String>,
    /// Its own allocation, as a program's would be.
    pub body: Vec<u8>,
}

/// Random letters and digits, which JSON leaves as they are and compression gains little on.
pub struct Payload(Vec<u8>);

impl Payload {
    pub fn new(bytes: usize) -> Self {
        Self((0..bytes).map(|_| fastrand::alphanumeric() as u8).collect())
    }

    pub fn body(&self, id: u64) -> Vec<u8> {
        let mut body = self.0.clone();
        body[..STAMP].copy_from_slice(&stamp(id));
        body
    }

    pub fn text(&self, id: u64) -> String {
        String::from_utf8(self.body(id)).expect("a body is ASCII")
    }

    pub fn check(&self, id: u64, body: &[u8]) -> Result<()> {
        let intact = body.strip_prefix(&stamp(id)).is_some_and(|rest| *rest == self.0[STAMP..]);
        ensure!(intact, "message {id} came with another body than it was sent with");
        Ok(())
    }
}

const STAMP: usize = 8;

/// The id's last eight hex digits.
fn stamp(id: u64) -> [u8; STAMP] {
    std::array::from_fn(|place| b"0123456789abcdef"[(id >> (4 * (STAMP - 1 - place))) as usize & 15])
}

pub fn parse_id(id: Option<&[u8]>) -> Result<u64> {
    id.and_then(|id| str::from_utf8(id).ok()?.parse().ok()).context("a message came without its id")
}
