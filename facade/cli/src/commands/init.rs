//! `anymq init`

use std::{
    fs::File,
    io::{self, Write},
};

use anymq::MessageQueueConfig;

use crate::{
    failure::{Failure, Outcome},
    output,
    session::{DEFAULT_FILE, GlobalOptions},
};

const TEMPLATE: &str = include_str!("init.toml");
const BACKENDS: [&str; 6] = ["pulsar", "amqp", "rocketmq", "kafka", "sqlite", "memory"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  anymq init
  anymq init --backend kafka
  anymq init --backend amqp --config staging.toml")]
pub(crate) struct Args {
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl Args {
    pub(crate) fn run(self, global: &GlobalOptions) -> Outcome {
        let mut config = MessageQueueConfig::default();
        if let Some(name) = &global.backend {
            config = config.with_backend(name);
        }
        let backend = config.backend();
        if !BACKENDS.contains(&backend) {
            return Err(Failure::usage(format!(
                "unknown backend {backend:?}; use one of {}",
                BACKENDS.join(", ")
            )));
        }
        let text = TEMPLATE.replacen("backend = \"pulsar\"", &format!("backend = \"{backend}\""), 1);
        let path = global.named_file().unwrap_or(DEFAULT_FILE.into());
        let name = path.display();
        let file = if self.force { File::create(&path) } else { File::create_new(&path) };
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
            Failure::failed(match error.kind() {
                io::ErrorKind::AlreadyExists => format!("{name} exists already; use --force to replace it"),
                _ => format!("cannot write {name}: {error}"),
            })
        })?;
        let first = if backend == "sqlite" { "the file's path" } else { "the broker's url" };
        output::note(format!("wrote {name} for {backend}; check {first} in it, then run `anymq check`"));
        Ok(())
    }
}
