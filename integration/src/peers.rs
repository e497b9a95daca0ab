//! Programs in other languages that the tests talk to.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

/// A Python with the packages of `integration/requirements.txt`: `$ANYMQ_TEST_PYTHON`, else the one that
/// `integration/test` sets up.
///
/// # Panics
///
/// If there is neither.
pub fn python() -> Command {
    let program = variable("ANYMQ_TEST_PYTHON").unwrap_or_else(|| {
        let program = cache().join("anymq/venv/bin/python");
        assert!(
            program.exists(),
            "{} is missing: run integration/test, which creates it, or set ANYMQ_TEST_PYTHON",
            program.display()
        );
        program
    });
    let mut command = Command::new(program);
    command.env("PYTHONUNBUFFERED", "1").env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// The path of `integration/peers/<name>`.
pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(name)
}

/// The value for `java -cp` that gives RocketMQ's own client and admin tools.
///
/// # Panics
///
/// If the jars have not been downloaded.
pub fn rocketmq_classpath() -> String {
    let downloads = variable("ANYMQ_BROKERS_DIR").unwrap_or_else(|| cache().join("anymq-brokers"));
    let jars = downloads.join("rocketmq/lib");
    assert!(jars.is_dir(), "{} is missing: run integration/test, which downloads it", jars.display());
    format!("{}/*", jars.display())
}

fn cache() -> PathBuf {
    variable("XDG_CACHE_HOME").unwrap_or_else(|| variable("HOME").expect("HOME is set").join(".cache"))
}

/// An empty variable counts as unset, as it does in the shell scripts.
fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
