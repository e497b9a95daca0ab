//! The `anymq` command. Data goes to stdout, and everything else to stderr.

mod args;
mod child;
mod commands;
mod consent;
mod failure;
mod input;
mod json;
mod json_form;
mod logs;
mod output;
mod progress;
mod scratch;
mod session;
mod stop;
mod suggest;
mod table;
#[cfg(test)]
mod testing;
mod validator;
mod values;

use std::{process::ExitCode, time::Duration};

use clap::Parser;

use crate::{
    commands::Cli,
    failure::{Failure, Outcome},
};

fn main() -> ExitCode {
    let cli = Cli::parse();
    logs::install(cli.global.verbose);
    let Err(failure) = run(cli) else { return ExitCode::SUCCESS };
    if failure != Failure::PipeClosed {
        output::error(&failure);
    }
    failure.exit_code()
}

fn run(cli: Cli) -> Outcome {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Failure::failed(format!("cannot start threads: {error}")))?;
    let outcome = runtime.block_on(cli.run());
    // Dropping the tasks ends their child processes. A thread that is blocked on stdout is left behind.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}
