//! `anymq completions`

use clap_complete::Shell;

use crate::{failure::Outcome, output};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(anymq completions bash)
  anymq completions zsh > ~/.zfunc/_anymq
  anymq completions fish > ~/.config/fish/completions/anymq.fish")]
pub(crate) struct Args {
    /// The shell
    shell: Shell,
}

impl Args {
    pub(crate) fn run(self, mut command: clap::Command) -> Outcome {
        // The generator panics when a write fails, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "anymq", &mut script);
        output::data_blocking(&script)
    }
}
