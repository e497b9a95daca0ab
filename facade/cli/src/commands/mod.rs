//! One module for each command: its arguments, its help and its work.

mod bench;
mod call;
mod check;
mod completions;
mod consume;
mod declare;
mod dlq;
mod init;
mod migrate;
mod prune;
mod publish;
mod serve;
mod status;

use crate::{failure::Outcome, session::Global};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a commented mq.toml
    Init(init::Args),
    /// Try a message, a call and a stream, and list what the backend can do
    Check(check::Args),
    /// Prepare a durable group, which keeps all that is published from now on
    Declare(declare::Args),
    /// Publish one message, or one for each line of stdin
    Publish(publish::Args),
    /// Print messages, or run a command for each
    Consume(consume::Args),
    /// Answer calls
    Serve(serve::Args),
    /// Call a server and print its reply
    #[command(override_usage = call::usage("invoke"), after_help = call::INVOKE_EXAMPLES)]
    Invoke(call::Args),
    /// Call a server and print each chunk as it arrives
    #[command(override_usage = call::usage("stream"), after_help = call::STREAM_EXAMPLES)]
    Stream(call::Args),
    /// List, redrive or purge a group's dead letters
    Dlq(dlq::Args),
    /// Count a group's backlog and dead letters
    Status(status::Args),
    /// Move a group's backlog and dead letters to another broker
    Migrate(migrate::Args),
    /// Remove the reply inboxes that crashed processes left behind
    Prune(prune::Args),
    /// Measure the configured backend with 1 KiB messages
    Bench(bench::Args),
    /// Print completions for a shell
    Completions(completions::Args),
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> Outcome {
        match self {
            Self::Init(args) => args.run(global),
            Self::Check(args) => args.run(global).await,
            Self::Declare(args) => args.run(global).await,
            Self::Publish(args) => args.run(global).await,
            Self::Consume(args) => args.run(global).await,
            Self::Serve(args) => args.run(global).await,
            Self::Invoke(args) => args.invoke(global).await,
            Self::Stream(args) => args.stream(global).await,
            Self::Dlq(args) => args.run(global).await,
            Self::Status(args) => args.run(global).await,
            Self::Migrate(args) => args.run(global).await,
            Self::Prune(args) => args.run(global).await,
            Self::Bench(args) => args.run(global).await,
            Self::Completions(args) => args.run(),
        }
    }
}
