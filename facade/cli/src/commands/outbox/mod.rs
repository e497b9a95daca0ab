//! `anymq outbox`

mod parked;
mod status;

use std::time::Duration;

use anymq_sql::{Outbox, Store};

use crate::{
    consent::Consent,
    failure::{Failure, Outcome},
    output,
    session::{GlobalOptions, is_memory},
    stop::Stop,
    values,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  anymq outbox init --database postgres://app@localhost/shop
  anymq outbox relay --database postgres://app@localhost/shop
  anymq outbox status --database sqlite:shop.db")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make the tables of the outbox and of de-duplication, where they are missing
    #[command(
        after_help = "Examples:\n  anymq outbox init --database sqlite:shop.db\n  anymq outbox init --database postgres --print"
    )]
    Init(Init),
    /// Publish the committed rows, until Ctrl-C. Any number of relays may run
    #[command(after_help = "Examples:\n  anymq outbox relay --database mysql://app@localhost/shop")]
    Relay(Relay),
    /// Count the rows that wait and those that are parked
    #[command(after_help = "Examples:\n  anymq outbox status --database sqlite:shop.db --json")]
    Status(Look),
    /// List the rows that cannot be published, with the reasons
    #[command(after_help = "Examples:\n  anymq outbox parked --database sqlite:shop.db")]
    Parked(Look),
    /// Have the relay try parked rows again
    #[command(after_help = "Examples:\n  anymq outbox retry --database sqlite:shop.db --id 7")]
    Retry(Retry),
    /// Delete parked rows for good, which frees their keys
    #[command(after_help = "Examples:\n  anymq outbox drop --database sqlite:shop.db --id 7 --yes")]
    Drop(Drop),
}

#[derive(clap::Args)]
struct Database {
    /// The database: postgres://..., mysql://... or sqlite:FILE
    #[arg(long = "database", value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    url: String,
    /// Takes a URL that lacks its option, which the usual error would repeat with its password.
    #[arg(hide = true)]
    stray: Option<String>,
}

impl Database {
    fn url(&self) -> Outcome<&str> {
        match self.stray {
            Some(_) => Err(Failure::usage("this command takes no argument; give the URL with --database")),
            None => Ok(&self.url),
        }
    }

    /// Runs a command that needs no broker, and so reads no configuration.
    async fn connected(&self, work: impl AsyncFnOnce(&Store) -> Outcome) -> Outcome {
        let working = async {
            let store = Store::connect(self.url()?).await?;
            let outcome = work(&store).await;
            store.close().await;
            outcome
        };
        Stop::listen()?.interruptible(working).await
    }
}

#[derive(clap::Args)]
struct Init {
    #[command(flatten)]
    database: Database,
    /// Print the SQL for your own migrations, and do not connect. The URL may be just postgres, mysql or sqlite
    #[arg(long)]
    print: bool,
}

#[derive(clap::Args)]
struct Relay {
    #[command(flatten)]
    database: Database,
    /// How often to look for rows while there are none [default: 100ms]
    #[arg(long, value_name = "D", value_parser = values::positive_duration)]
    poll_interval: Option<Duration>,
    /// How long after this relay is killed or frozen another takes over [default: 5s]
    #[arg(long, value_name = "D", value_parser = values::positive_duration)]
    lease: Option<Duration>,
}

#[derive(clap::Args)]
struct Look {
    #[command(flatten)]
    database: Database,
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Retry {
    #[command(flatten)]
    look: Look,
    /// Only the parked row with this id; repeat it for more [default: all]
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<i64>,
}

#[derive(clap::Args)]
struct Drop {
    #[command(flatten)]
    rows: Retry,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub(crate) async fn run(self, global: &GlobalOptions) -> Outcome {
        match self.action {
            Action::Init(init) => init.run().await,
            Action::Relay(relay) => relay.run(global).await,
            Action::Status(look) => {
                look.database.connected(async |store| status::show(store, look.json).await).await
            }
            Action::Parked(look) => {
                look.database.connected(async |store| parked::list(store, look.json).await).await
            }
            Action::Retry(Retry { look, ids }) => {
                look.database.connected(async |store| parked::retry(store, &ids, look.json).await).await
            }
            Action::Drop(Drop { rows: Retry { look, ids }, consent }) => {
                look.database
                    .connected(async |store| parked::discard(store, &ids, &consent, look.json).await)
                    .await
            }
        }
    }
}

impl Init {
    async fn run(self) -> Outcome {
        if self.print {
            return output::data(Store::schema(self.database.url()?)?.into()).await;
        }
        Stop::listen()?.interruptible(Store::create(self.database.url()?)).await?.close().await;
        output::note("the tables are there");
        Ok(())
    }
}

impl Relay {
    async fn run(self, global: &GlobalOptions) -> Outcome {
        let session = global.session()?;
        if is_memory(&session.config) {
            return Err(Failure::usage(
                "the memory backend would lose every row, since it ends with this process; choose a broker with `backend` \
                 in mq.toml or with --backend",
            ));
        }
        let store = session.stop.interruptible(Store::connect(self.database.url()?)).await?;
        let relaying = session.connected(async |mq| {
            let mut options = Outbox::new(mq).relay(store);
            if let Some(interval) = self.poll_interval {
                options = options.poll_interval(interval);
            }
            if let Some(lease) = self.lease {
                options = options.lease(lease);
            }
            let relay = session.stop.interruptible(options.start()).await?;
            output::note("ready");
            tokio::select! {
                _ = relay.closed() => {}
                () = session.stop.requested() => {}
            }
            Ok(relay.close().await?)
        });
        relaying.await
    }
}
