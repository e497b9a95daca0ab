//! The fault harness: its checker on broken backends, and a short round on each real broker.

mod checker;
mod rounds;
