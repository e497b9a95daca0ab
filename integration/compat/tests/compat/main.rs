//! Checks today's code against `released/`. See docs/compatibility.md.
//!
//! These tests use only the public API and the `anymq` command, and share no code with other tests, so that no change
//! elsewhere can weaken them.

mod checksums;
mod config;
mod flags;
mod process;
mod programs;
mod sessions;
mod site;
mod upgrade;
mod values;

// No lint may ask for a change to these, and rustfmt does not follow `include!`.
#[allow(warnings, clippy::all)]
mod outside_adapter {
    include!("../../released/programs/adapter.rs");
}
#[allow(warnings, clippy::all)]
mod futures_are_send {
    include!("../../released/programs/send.rs");
}
