//! What is particular to Kafka, on a real broker. The conformance suite covers what all backends share.

mod delay;
mod faults;
mod gathering;
mod groups;
mod inboxes;
mod interop;
mod letters;
mod security;
pub(crate) mod support;
mod topics;
