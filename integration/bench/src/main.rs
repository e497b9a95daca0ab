//! Measures anymq against the raw clients and its peers. `integration/bench/run` is the way in.

mod child;
mod clients;
mod driver;
mod options;
mod ours;
mod record;
mod report;
mod scratch;
mod tally;
mod telemetry;
mod workloads;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use rivals::{message, plan, process};

/// Measures anymq against the raw clients and its peers, and reports which targets it meets.
#[derive(Parser)]
#[command(bin_name = "integration/bench/run", args_conflicts_with_subcommands = true)]
struct Args {
    #[command(flatten)]
    options: options::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Make report.md and ratios.svg from earlier results, beside the first file
    Report {
        /// One or more results.jsonl
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Do one run, given as JSON, and print its figures
    #[command(hide = true)]
    Child { run: String },
}

#[tokio::main]
async fn main() {
    process::or_exit(run(Args::parse()).await);
}

async fn run(args: Args) -> Result<()> {
    match args.command {
        None => driver::run(&args.options).await,
        Some(Command::Report { files }) => report::write(&files),
        Some(Command::Child { run }) => {
            // On the main thread, each wake-up would be a switch of threads.
            let figures = tokio::spawn(workloads::run(serde_json::from_str(&run)?)).await??;
            println!("{}", serde_json::to_string(&figures)?);
            // Some clients take many seconds to wind their threads down.
            std::process::exit(0)
        }
    }
}
