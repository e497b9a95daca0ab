//! Runs the program of `released/programs` that `$RELEASED_PROGRAM` names. The arguments are that program's.

use std::process::ExitCode;

// No lint may ask for a change to these.
#[allow(warnings, clippy::all)]
mod programs {
    include!(concat!(env!("OUT_DIR"), "/programs.rs"));
}

fn main() -> ExitCode {
    match std::env::var("RELEASED_PROGRAM").as_deref() {
        Ok("agent") => programs::agent::call_main(),
        Ok("orders") => programs::orders::call_main(),
        Ok("readme") => programs::readme::call_main(),
        Ok("service") => programs::service::call_main(),
        _ => {
            eprintln!("error: set RELEASED_PROGRAM to agent, orders, readme or service");
            ExitCode::from(2)
        }
    }
}
