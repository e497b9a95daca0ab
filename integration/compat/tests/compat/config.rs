//! Every released key of `mq.toml` is accepted, and is parsed.

use std::fs;

use anymq::{ErrorKind, MessageQueueConfig, MessageQueueFactory};
use futures::future::join_all;
use tokio::net::TcpSocket;

use crate::{
    process::Process,
    site::{Site, released},
};

/// No key takes this value.
const NONSENSE: &str = "[[1]]";

/// A backend reads its tables and then connects, so one that finds its broker down has accepted them.
async fn refusal(lines: &[&str]) -> Option<anymq::Error> {
    let connected = async {
        let config: MessageQueueConfig = lines.join("\n").parse()?;
        let config = config.with_overrides("timeouts.connect = '500ms'")?;
        MessageQueueFactory::new().create(&config).await?.shutdown().await
    };
    connected.await.err().filter(|error| error.kind() != ErrorKind::Unavailable)
}

/// What is wrong with one file. A key that is accepted but ignored would take nonsense too.
async fn faults(file: &str) -> Vec<String> {
    let lines: Vec<_> = file.lines().filter(|line| !line.starts_with('#')).collect();
    if lines.is_empty() {
        return Vec::new();
    }
    if let Some(error) = refusal(&lines).await {
        return vec![format!("refused: {error}")];
    }
    let mut faults = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let (key, _) = line.split_once(" = ").expect("a line is `key = value`");
        let spoilt_line = format!("{key} = {NONSENSE}");
        let mut spoilt = lines.clone();
        spoilt[index] = &spoilt_line;
        let said = refusal(&spoilt).await.map(|error| error.to_string()).unwrap_or_default();
        if !said.replace('"', "").contains(&key.replace('"', "")) {
            faults.push(format!("not read: {spoilt_line} gave {said:?}"));
        }
    }
    faults
}

#[tokio::test(flavor = "multi_thread")]
async fn every_released_key_is_accepted_and_read() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let site = Site::new();
    site.write("secret", "text");
    let certify = "req -x509 -config /dev/null -subj /CN=sample -addext subjectAltName=DNS:sample -nodes \
                   -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout key.pem -out cert.pem";
    Process::spawn(site.command("openssl").args(certify.split(' '))).ends_with(0);

    let files = fs::read_to_string(released("config.txt"))
        .unwrap()
        .replace("$CLOSED", &closed.local_addr().unwrap().to_string())
        .replace("$FILES", site.path(".").to_str().unwrap());
    let faults = join_all(files.split("\n\n").map(faults)).await.concat();
    assert!(faults.is_empty(), "this differs from released/config.txt:\n{}", faults.join("\n"));
}

#[tokio::test]
async fn a_key_that_is_refused_or_ignored_is_found() {
    let refused = faults("backend = 'memory'\nlimits.gone = 1").await;
    assert!(refused[0].starts_with("refused") && refused[0].contains("limits.gone"), "{refused:?}");
    // Only the chosen backend's table is read.
    let ignored = faults("backend = 'memory'\nbackends.kafka.partitions = 1").await;
    assert_eq!(ignored, [r#"not read: backends.kafka.partitions = [[1]] gave """#]);
}
