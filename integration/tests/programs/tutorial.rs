//! The commands of `docs/tutorial.md`, as they are written there. The example `billing` is its program.

use std::{fs, path::Path};

use anymq_integration::{
    Broker,
    cli::{self, Running},
};
use anymq_testkit::eventually;
use tokio::process::Command;

use super::{examples::example, support::isolated};

const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");

/// The code blocks of one language under a heading.
fn blocks(heading: &str, language: &str) -> Vec<&'static str> {
    let (_, section) = TUTORIAL.split_once(&format!("## {heading}\n")).expect(heading);
    let blocks = section.split("\n## ").next().unwrap().split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Gives their stdout.
async fn run(folder: &Path, commands: &str) -> String {
    let anymq = cli::command();
    let programs = Path::new(anymq.as_std().get_program()).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-ec", commands])
        .current_dir(folder)
        .env_clear()
        .env("PATH", path)
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{commands}{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn stop(mut worker: Running) {
    worker.signal("INT").await;
    assert!(worker.wait().await.success(), "{}", worker.stderr());
}

#[tokio::test]
async fn the_tutorial_leads_from_sqlite_through_a_redrive_to_rabbitmq() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let start_worker = async || Running::ready(example("billing").current_dir(folder)).await;
    let step = async |heading, block: usize| run(folder, blocks(heading, "sh")[block]).await;
    let printed = |heading| blocks(heading, "text")[0].trim_end();

    // The test's broker has its own address, and other tests use it too.
    let broker = Broker::Amqp.toml().replacen("backend", "# backend", 1);
    fs::write(folder.join("mq.toml"), isolated(&format!("{}{broker}", blocks("A worker", "toml")[0])))
        .unwrap();
    step("A worker", 1).await;
    let mut worker = start_worker().await;
    step("A message", 0).await;
    assert_eq!(worker.line().await.unwrap(), printed("A message"));

    step("A failure", 0).await;
    eventually("it is a dead letter", async || step("A failure", 1).await.contains("there is no rate for"))
        .await;
    step("A redrive", 0).await;
    assert_eq!(worker.line().await.unwrap(), printed("A redrive"));

    stop(worker).await;
    step("A real broker", 0).await;
    step("A real broker", 1).await;
    let mut worker = start_worker().await;
    let expected = format!("{}{}", worker.stderr(), worker.line().await.unwrap());
    assert_eq!(expected, printed("A real broker"));
    stop(worker).await;
}
