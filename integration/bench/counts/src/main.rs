//! Does fixed amounts of work with anymq, for callgrind to count. `integration/bench/run counts` is the way in.
//!
//! It runs on one thread, so that its tasks take their turns in the same order each time.

mod adapter;
mod engine;
mod work;

use anyhow::{Result, bail};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "memory" => engine::run().await,
        name => match adapter::find(name) {
            Some((backend, url)) => adapter::run(backend, url).await,
            None => bail!("give `memory`, or a broker whose Cargo feature is on"),
        },
    }
}
