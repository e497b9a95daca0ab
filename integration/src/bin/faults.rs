//! Runs the fault harness on brokers that it starts for itself. The defaults are the long round.

use std::{io, process::ExitCode};

use anymq::MessageQueueFactory;
use anymq_integration::{
    Broker,
    database::Server,
    faults::{
        Clerk, ClusterRound, Failover, Fault, FileRound, Member, NodeFault, ProcessFault, Round,
        TransferFault, TransferRound,
    },
    private::Cluster,
};
use clap::Parser;
use tracing_subscriber::EnvFilter;

/// Breaks brokers, connections and consumers under load, and checks that nothing confirmed is lost
#[derive(Parser)]
#[command(
    after_help = "RUST_LOG=anymq=debug shows the library's log. The exit status is 1 after a violation."
)]
struct Args {
    /// The brokers to test, one after another
    #[arg(value_parser = broker, default_values = Broker::ALL.map(Broker::name))]
    brokers: Vec<Broker>,
    /// Picks the order and timing of the faults, and the load [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The faults, each as often as it is named
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "outage,crash,crash,cut,cut,cut,silence,freeze,killed-member,crash-loop,churn,deleted-queue,memory-alarm"
    )]
    faults: Vec<Fault>,
    /// Run on a cluster, with these faults of its nodes, each as often as it is named
    #[arg(long, value_name = "FAULTS", value_delimiter = ',', conflicts_with = "faults")]
    cluster: Vec<NodeFault>,
    /// Give RabbitMQ's cluster classic queues, which suit the faults kill, freeze and cut-off
    #[arg(long, requires = "cluster")]
    classic_queues: bool,
    /// Time anymq and the broker's own client through each of these faults of a cluster's node, without a load
    #[arg(long, value_name = "FAULTS", value_delimiter = ',', value_parser = ["kill", "freeze"], conflicts_with_all = ["faults", "cluster"])]
    compare: Vec<String>,
    /// Run on SQLite, with these faults of other processes, each as often as it is named
    #[arg(long, value_name = "FAULTS", value_delimiter = ',', conflicts_with_all = ["brokers", "faults", "cluster", "compare"])]
    sqlite: Vec<ProcessFault>,
    /// Run transfers through the outbox and `Dedup`, and kill these parts, each as often as it is named
    #[arg(long, value_name = "PARTS", value_delimiter = ',', conflicts_with_all = ["faults", "cluster", "compare", "sqlite"])]
    transfers: Vec<TransferFault>,
    /// The database of the transfers
    #[arg(long, default_value = "postgres", requires = "transfers")]
    database: Server,
    /// The fewest confirmed messages for each broker
    #[arg(long, default_value_t = 100_000)]
    messages: usize,
    /// The most messages a second
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(100..=10_000))]
    rate: u32,
    /// Be the member that this JSON describes, until stdin ends
    #[arg(long, hide = true, value_parser = |json: &str| serde_json::from_str::<Member>(json))]
    member: Option<Member>,
    /// Be the clerk that this JSON describes, until stdin ends
    #[arg(long, hide = true, value_parser = |json: &str| serde_json::from_str::<Clerk>(json))]
    clerk: Option<Clerk>,
}

fn broker(name: &str) -> Result<Broker, String> {
    let found = Broker::ALL.into_iter().find(|broker| broker.name() == name);
    found.ok_or_else(|| format!("use one of {}", Broker::ALL.map(Broker::name).join(", ")))
}

#[tokio::main]
async fn main() -> ExitCode {
    let Args {
        brokers,
        seed,
        faults,
        cluster,
        classic_queues,
        compare,
        sqlite,
        transfers,
        database,
        messages,
        rate,
        member,
        clerk,
    } = Args::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("off"));
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(io::stderr).init();
    if let Some(member) = member {
        return consume(member).await;
    }
    if let Some(clerk) = clerk {
        tokio::select! {
            () = clerk.work() => {}
            () = end_of_input() => {}
        }
        return ExitCode::SUCCESS;
    }
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    let program = std::env::current_exe().expect("a program knows its own path");
    if !sqlite.is_empty() {
        return run_on_sqlite(FileRound { seed, faults: sqlite, messages, rate, program }).await;
    }
    let mut status = ExitCode::SUCCESS;
    for broker in brokers {
        if !compare.is_empty() {
            compare_failovers(broker, &compare).await;
            continue;
        }
        println!("{}, seed {seed}", broker.name());
        if !transfers.is_empty() {
            let (faults, program) = (transfers.clone(), program.clone());
            let round =
                TransferRound { broker, server: database, seed, faults, transfers: messages, rate, program };
            let audit = round.run(|fault, time| println!("  {fault:?}: caught up after {time:.1?}")).await;
            println!("{audit}");
            if !audit.is_clean() {
                status = ExitCode::FAILURE;
            }
            continue;
        }
        let verdict = if cluster.is_empty() {
            let round =
                Round { broker, seed, faults: faults.clone(), messages, rate, program: program.clone() };
            let report =
                round.run(|fault, time| println!("  {fault:?}: worked again after {time:.1?}")).await;
            println!("{report}");
            report.verdict
        } else {
            let round =
                ClusterRound { broker, seed, faults: cluster.clone(), messages, rate, classic_queues };
            let verdict = round
                .run(|fault, node, time| println!("  {fault:?} of {node}: worked again after {time:.1?}"))
                .await;
            println!("{verdict}");
            verdict
        };
        if !verdict.violations.is_empty() {
            status = ExitCode::FAILURE;
        }
    }
    status
}

async fn run_on_sqlite(round: FileRound) -> ExitCode {
    println!("sqlite, seed {}", round.seed);
    let verdict = round.run(|fault, time| println!("  {fault:?}: worked again after {time:.1?}")).await;
    println!("{verdict}");
    if verdict.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn compare_failovers(broker: Broker, verbs: &[String]) {
    println!("{}", broker.name());
    let cluster = Cluster::start(broker).await;
    for verb in verbs {
        let Failover { node, anymq, official } = Failover::measure(broker, &cluster, verb).await;
        let official = official.map_or("over 3 minutes".into(), |time| format!("{time:.1?}"));
        println!("  {verb} of {node}: anymq took {anymq:.1?}, and the broker's own client {official}");
    }
}

async fn consume(member: Member) -> ExitCode {
    let config = member.config.parse().expect("the configuration is valid");
    let mq = MessageQueueFactory::new().create(&config).await.expect("the broker is up");
    let _subscriptions = member.join(&mq).await;
    println!("joined");
    end_of_input().await;
    if mq.shutdown().await.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The input also ends if the round dies before it can kill this process.
async fn end_of_input() {
    _ = tokio::task::spawn_blocking(|| io::stdin().read_line(&mut String::new())).await;
}
