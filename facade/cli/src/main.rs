//! The `anymq` command. Data goes to stdout, and everything else to stderr.

mod child;
mod commands;
mod failure;
mod input;
mod json;
mod logs;
mod output;
mod progress;
mod rehearsal;
mod scratch;
mod session;
mod stop;
mod table;
mod values;

use std::{process::ExitCode, time::Duration};

use clap::{
    Parser,
    builder::styling::{AnsiColor, Styles},
};

use crate::{
    commands::Command,
    failure::{Failure, Outcome},
    session::Global,
};

const STYLES: Styles = Styles::styled()
    .header(AnsiColor::Green.on_default().bold())
    .usage(AnsiColor::Green.on_default().bold())
    .literal(AnsiColor::Cyan.on_default().bold())
    .placeholder(AnsiColor::Cyan.on_default());

/// Publish, consume, call and look after messages on Pulsar, RabbitMQ, RocketMQ or Kafka
#[derive(Parser)]
#[command(name = "anymq", version, styles = STYLES, max_term_width = 110, after_help = "\
Examples:
  anymq init --backend kafka
  anymq check
  anymq declare order.created billing
  anymq publish order.created 'A1025'
  anymq consume order.created --group billing --count 1

Exit status: 0 done, 1 the operation failed, 2 bad usage or configuration.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    logs::install(cli.global.verbose);
    run(cli).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn run(cli: Cli) -> Outcome {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Failure::failed(format!("cannot start threads: {error}")))?;
    let outcome = runtime.block_on(cli.command.run(&cli.global));
    // Dropping the tasks ends their child processes. A thread that is blocked on stdout is left behind.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}
