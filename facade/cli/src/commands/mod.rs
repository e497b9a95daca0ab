//! The command line. Each command has a module with its arguments, its help and its work.

mod bench;
mod call;
mod check;
mod completions;
mod consume;
mod declare;
mod dlq;
mod groups;
mod init;
mod migrate;
#[cfg(feature = "outbox")]
mod outbox;
mod peek;
mod prune;
mod publish;
mod remove;
mod seek;
mod serve;
mod skip;
mod status;
mod top;
mod topics;

use clap::{
    CommandFactory, Parser,
    builder::styling::{AnsiColor, Styles},
};

use crate::{failure::Outcome, session::GlobalOptions};

const STYLES: Styles = Styles::styled()
    .header(AnsiColor::Green.on_default().bold())
    .usage(AnsiColor::Green.on_default().bold())
    .literal(AnsiColor::Cyan.on_default().bold())
    .placeholder(AnsiColor::Cyan.on_default());

/// Publish, consume, call and look after messages on Pulsar, RabbitMQ, RocketMQ, Kafka or SQLite
#[derive(Parser)]
#[command(name = "anymq", version, styles = STYLES, max_term_width = 110, after_help = "\
Examples:
  anymq init --backend kafka
  anymq check
  anymq declare order.created billing
  anymq publish order.created 'A1025'
  anymq consume order.created --group billing --count 1

Exit status: 0 done, 1 the operation failed, 2 bad usage or configuration.")]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    pub(crate) global: GlobalOptions,
}

#[derive(clap::Subcommand)]
enum Command {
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
    /// List the topics
    Topics(topics::Args),
    /// List the groups, with their backlogs and dead letters
    Groups(groups::Args),
    /// Watch all groups live
    Top(top::Args),
    /// Show the oldest messages that wait for a group, and take none
    Peek(peek::Args),
    /// Move a group back in time, or empty its backlog
    Seek(seek::Args),
    /// Make a dead letter of a waiting message
    Skip(skip::Args),
    /// Delete a group, or a topic that has no groups
    Remove(remove::Args),
    /// List, count, redrive, correct or purge a group's dead letters
    Dlq(dlq::Args),
    /// Count a group's backlog and dead letters
    Status(status::Args),
    /// Move a group's backlog and dead letters to another broker
    Migrate(migrate::Args),
    /// Set up, relay and look after the outbox in a SQL database
    #[cfg(feature = "outbox")]
    Outbox(outbox::Args),
    /// Remove the reply inboxes that crashed processes left behind
    Prune(prune::Args),
    /// Measure the configured backend with 1 KiB messages
    Bench(bench::Args),
    /// Print completions for a shell
    Completions(completions::Args),
}

impl Cli {
    pub(crate) async fn run(self) -> Outcome {
        let global = &self.global;
        match self.command {
            Command::Init(args) => args.run(global),
            Command::Check(args) => args.run(global).await,
            Command::Declare(args) => args.run(global).await,
            Command::Publish(args) => args.run(global).await,
            Command::Consume(args) => args.run(global).await,
            Command::Serve(args) => args.run(global).await,
            Command::Invoke(args) => args.invoke(global).await,
            Command::Stream(args) => args.stream(global).await,
            Command::Topics(args) => args.run(global).await,
            Command::Groups(args) => args.run(global).await,
            Command::Top(args) => args.run(global).await,
            Command::Peek(args) => args.run(global).await,
            Command::Seek(args) => args.run(global).await,
            Command::Skip(args) => args.run(global).await,
            Command::Remove(args) => args.run(global).await,
            Command::Dlq(args) => args.run(global).await,
            Command::Status(args) => args.run(global).await,
            Command::Migrate(args) => args.run(global).await,
            #[cfg(feature = "outbox")]
            Command::Outbox(args) => args.run(global).await,
            Command::Prune(args) => args.run(global).await,
            Command::Bench(args) => args.run(global).await,
            Command::Completions(args) => args.run(Self::command()),
        }
    }
}
