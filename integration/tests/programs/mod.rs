//! Whole programs on real brokers: the examples, killed servers, openJiuwen, migrations, traces, the docs' claims.

mod abandoned;
mod computing;
mod docs;
mod examples;
mod killed;
mod migrate;
mod openjiuwen;
mod samples;
mod support;
mod traces;
mod tutorial;
mod unreachable;
