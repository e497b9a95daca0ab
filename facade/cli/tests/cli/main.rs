//! What the command does without a broker. `integration/tests/cli` has the rest.

mod configuration;
mod input;
mod memory;
mod usage;

use std::{
    io::{self, Read},
    process::{Command, Stdio},
};

use tempfile::TempDir;

/// An empty folder to run the command in.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with_config(toml: &str) -> Self {
        let folder = Self::new();
        folder.write("mq.toml", toml);
        folder
    }

    fn memory() -> Self {
        Self::with_config("backend = 'memory'")
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_anymq"));
        command.env_clear().current_dir(self.0.path()).args(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, args: &[&str]) -> Ran {
        self.pipe(args, io::empty())
    }

    fn pipe(&self, args: &[&str], stdin: impl Read + Send) -> Ran {
        Ran::of(&mut self.command(args), stdin)
    }
}

#[derive(Debug)]
struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn of(command: &mut Command, mut stdin: impl Read + Send) -> Self {
        let mut child = command.spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            // The command may refuse its input before the end.
            scope.spawn(move || _ = io::copy(&mut stdin, &mut pipe));
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Checks the exit status, and that stderr has each of these texts.
    #[track_caller]
    fn ends(self, status: i32, says: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        assert!(says.iter().all(|text| self.stderr.contains(text)), "expected {says:?} in {self:#?}");
        assert!(status == 0 || self.stdout.is_empty(), "{self:#?}");
        self
    }

    #[track_caller]
    fn json(self) -> serde_json::Value {
        let ran = self.ends(0, &[]);
        assert_eq!(ran.stdout.lines().count(), 1, "{ran:#?}");
        serde_json::from_str(&ran.stdout).unwrap()
    }
}
