//! Every sample in the README and the manual is compiled or loaded, and every link leads somewhere.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anymq_integration::{Broker, cli};
use tokio::net::TcpSocket;

use super::support::in_repository;

/// The files of one kind in these folders, each with its text.
fn files(folders: &[&str], extension: &str) -> Vec<(PathBuf, String)> {
    let paths = folders.iter().flat_map(|folder| fs::read_dir(in_repository(folder)).unwrap());
    let paths = paths.map(|entry| entry.unwrap().path());
    let wanted = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
    wanted.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    files(&["", "docs", "docs/brokers"], "md")
}

/// The code blocks whose fence starts with `language`: the page, the rest of the fence, and the code.
fn samples(language: &str) -> Vec<(PathBuf, String, String)> {
    let mut found = Vec::new();
    for (path, page) in pages() {
        let blocks = page.split("```").skip(1).step_by(2);
        let blocks = blocks.filter_map(|block| block.strip_prefix(language)?.split_once('\n'));
        found.extend(blocks.map(|(options, code)| (path.clone(), options.into(), code.into())));
    }
    assert!(!found.is_empty(), "no sample is in {language}");
    found
}

const MANIFEST: &str = "# Cargo.toml";

/// The pages whose Rust samples are parts of a file that tests run, each with that file.
const QUOTING: [(&str, &str); 2] = [
    ("docs/tutorial.md", "facade/anymq/examples/billing.rs"),
    ("docs/unit-tests.md", "facade/anymq/tests/engine/manual.rs"),
];

#[test]
fn every_rust_sample_is_a_doctest_or_is_quoted_from_a_file_that_is_run() {
    let crates = ["facade/testkit/src/lib.rs", "facade/sql/src/lib.rs"];
    let includes = crates.map(|path| fs::read_to_string(in_repository(path)).unwrap()).concat();
    for (path, options, code) in samples("rust") {
        if let Some((page, file)) = QUOTING.into_iter().find(|(page, _)| path.ends_with(page)) {
            let source = fs::read_to_string(in_repository(file)).unwrap();
            assert!(source.contains(&code), "{page} has a sample that {file} lacks:\n{code}");
            continue;
        }
        let name = path.strip_prefix(in_repository("")).unwrap().display();
        assert!(includes.contains(&format!("include_str!(\"../../../{name}\")")), "{name} is not included");
        assert!(!options.contains("ignore"), "{name} has a sample that is not compiled");
    }
}

#[test]
fn cargo_reads_every_sample_of_a_manifest() {
    for (path, _, sample) in samples("toml").into_iter().filter(|(.., code)| code.starts_with(MANIFEST)) {
        let (folder, clone) = (tempfile::tempdir().unwrap(), in_repository(""));
        let sample = sample.replace("<clone>", clone.to_str().unwrap()).replace("<URL>", "file:///anymq");
        for named in sample.split("path = \"").skip(1).filter_map(|rest| rest.split('"').next()) {
            assert!(Path::new(named).join("Cargo.toml").exists(), "{path:?} names {named}");
        }
        let package = "package = { name = 'sample', edition = '2024' }\nlib.path = 'lib.rs'\nworkspace = {}";
        fs::write(folder.path().join("Cargo.toml"), format!("{package}\n{sample}")).unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        let read = cargo.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(&folder).output();
        assert_eq!(String::from_utf8_lossy(&read.unwrap().stderr), "", "{path:?}");
    }
}

/// Each broker that a sample names must take its tables, and so get as far as a port that is closed.
#[tokio::test(flavor = "multi_thread")]
async fn every_sample_of_a_configuration_is_accepted() {
    let (folder, closed) = (tempfile::tempdir().unwrap(), TcpSocket::new_v4().unwrap());
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let certify = "req -x509 -config /dev/null -subj /CN=sample -addext subjectAltName=DNS:sample -nodes \
                   -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout client.key -out client.pem";
    let made = Command::new("openssl").args(certify.split(' ')).current_dir(&folder).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    fs::copy(folder.path().join("client.pem"), folder.path().join("ca.pem")).unwrap();
    fs::write(folder.path().join("pulsar.jwt"), "token").unwrap();

    let in_pages = samples("toml").into_iter().map(|(path, _, code)| (path, code));
    let in_pages = in_pages.filter(|(_, code)| !code.starts_with(MANIFEST));
    for (path, sample) in in_pages.chain(files(&["config-examples"], "toml")) {
        sample.parse::<anymq::MessageQueueConfig>().unwrap_or_else(|error| panic!("{path:?}: {error}"));
        fs::write(folder.path().join("mq.toml"), &sample).unwrap();
        let secrets =
            sample.split("env = \"").skip(1).filter_map(|rest| Some((rest.split('"').next()?, "secret")));
        let named =
            Broker::ALL.map(Broker::name).into_iter().filter(|name| sample.contains(&format!(".{name}]")));
        let checks = named.map(|name| {
            let (url, mut command) =
                (format!("ANYMQ_BACKENDS__{}__URL", name.to_uppercase()), cli::command());
            command.env(url, closed.local_addr().unwrap().to_string()).env("ANYMQ_TIMEOUTS__CONNECT", "1s");
            command.envs(secrets.clone()).args(["check", "--backend", name]).current_dir(&folder);
            async move { (name, command.output().await.unwrap()) }
        });
        for (name, output) in futures::future::join_all(checks).await {
            let said = String::from_utf8_lossy(&output.stderr);
            let is_unreachable =
                output.status.code() == Some(1) && said.contains(&format!("backends.{name}.url"));
            assert!(is_unreachable, "{path:?} on {name}: {said}");
        }
    }
}

#[test]
fn every_link_within_the_project_has_its_file_and_its_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{path:?} links to {link}");
        }
    }
}
