//! The command line's choice of what to measure.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use crate::plan::{Backend, Contender, Measure};

#[derive(clap::Args)]
pub struct Options {
    /// Only these backends, joined by commas
    #[arg(short, long, value_delimiter = ',')]
    backend: Vec<Backend>,
    /// Only these measures
    #[arg(short, long, value_delimiter = ',')]
    measure: Vec<Measure>,
    /// Only these contenders
    #[arg(short, long, value_delimiter = ',')]
    contender: Vec<Contender>,
    /// The most rounds of a row. A rival leaves once its ratio to anymq is known to within 10%, and anymq once its own figures are too
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// The least time of a timed phase
    #[arg(long, default_value_t = 3.0, value_parser = seconds)]
    pub seconds: f64,
    /// The folder for results.jsonl, which is added to, report.md and ratios.svg [default: a new one in results/]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// For the script: print each row's backend, measure and contenders
    #[arg(long, hide = true)]
    pub needs: bool,
    /// For the script: measure this row, whose broker it has started
    #[arg(long, hide = true, value_name = "BACKEND,MEASURE")]
    pub row: Option<String>,
    /// For the script: when it began, which names the new folder
    #[arg(long, hide = true, default_value_t = 0)]
    began: u64,
}

/// One measure on one backend.
pub struct Row {
    pub backend: Backend,
    pub measure: Measure,
    pub contenders: Vec<Contender>,
}

impl Options {
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for backend in chosen(&self.backend) {
            for measure in chosen(&self.measure) {
                let mut contenders = chosen(&self.contender);
                contenders.retain(|&contender| measure.applies(backend, contender));
                if !contenders.is_empty() {
                    rows.push(Row { backend, measure, contenders });
                }
            }
        }
        rows
    }

    pub fn results_file(&self) -> PathBuf {
        let fresh = || Path::new(env!("CARGO_MANIFEST_DIR")).join("results").join(self.began.to_string());
        self.out.clone().unwrap_or_else(fresh).join("results.jsonl")
    }
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|seconds| (0.01..=600.0).contains(seconds))
        .ok_or("give a number from 0.01 to 600")
}

fn chosen<T: ValueEnum + PartialEq>(wanted: &[T]) -> Vec<T> {
    T::value_variants().iter().filter(|one| wanted.is_empty() || wanted.contains(one)).cloned().collect()
}
