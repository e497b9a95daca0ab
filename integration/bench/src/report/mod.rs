//! Turns results into `report.md` and `ratios.svg`.

mod chart;
mod estimate;
mod rows;
mod targets;

use std::{collections::BTreeSet, fmt::Write, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
pub use rows::Results;
use rows::{ROWS, Row};
use targets::{Goal, Verdict};

use crate::{
    plan::{Backend, Contender},
    record::{Outcome, Record},
};

/// The contenders that show what a program without anymq makes of a target, the closer one first.
const FLOORS: [Contender; 2] = [Contender::Stripped, Contender::Like];

/// Writes beside the first file, and prints the targets.
pub fn write(files: &[PathBuf]) -> Result<()> {
    let mut results = Results(Vec::new());
    for file in files {
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        for (index, line) in text.lines().enumerate() {
            let blame = || format!("line {} of {} is not a result; remove it", index + 1, file.display());
            results.0.push(serde_json::from_str(line).with_context(blame)?);
        }
    }
    ensure!(!results.0.is_empty(), "no run has ended, so there is nothing to report");
    let verdicts = targets::judge(&results, Contender::Anymq);
    let floors = FLOORS.map(|floor| targets::judge(&results, floor));
    let (targets, report) = (targets_table(&verdicts, &floors)?, files[0].with_file_name("report.md"));
    fs::write(&report, markdown(&results, &targets)?)?;
    fs::write(files[0].with_file_name("ratios.svg"), chart::svg(&verdicts)?)?;
    println!("\n{targets}\nThe report is {}", report.display());
    Ok(())
}

/// One run, for the terminal.
pub fn line(record: &Record) -> String {
    match &record.outcome {
        Outcome::Error(error) => format!("FAILED: {error}"),
        Outcome::Figures(figures) => {
            let shown = figures.0.iter().filter(|(name, _)| !name.ends_with("_count"));
            shown.map(|(name, &value)| format!("{name}={}", short(value))).collect::<Vec<_>>().join(" ")
        }
    }
}

fn markdown(results: &Results, targets: &str) -> Result<String> {
    let all = |show: fn(&Record) -> String| {
        Vec::from_iter(BTreeSet::from_iter(results.0.iter().map(show))).join("; ")
    };
    let minutes = results.0.iter().map(|record| record.took_s).sum::<f64>() / 60.0;
    let mut out = format!(
        "# Benchmark\n\n{} runs with phases of {} s or more, in {minutes:.1} minutes, on {}.\n\n## Targets\n\n\
         Each ratio is the geometric mean of the rounds' ratios, with its 95% confidence interval. For a time it is the other's over anymq's, so more is faster. \
         The last column has the same ratio for the stripped program, or else for the like-for-like client.\n\n\
         {targets}\n![The ratios](ratios.svg)\n\n## Figures\n\n\
         A contender that left a row early has fewer runs, so a ratio of medians may differ from the one above. \
         The spread is from the least to the most. CPU is the whole client process's, for each message or call, and \
         for calls it includes the server. Peak memory is the process's resident set over the whole run.\n",
        results.0.len(),
        all(|record| record.run.seconds.to_string()),
        all(|record| record.machine.clone()),
    );
    for row in ROWS {
        figures_table(&mut out, results, row)?;
    }
    let mut heading = "\n## Failed runs\n\n";
    for Record { run, round, outcome, .. } in &results.0 {
        if let Outcome::Error(error) = outcome {
            out += std::mem::take(&mut heading);
            writeln!(out, "- {} on {}, {}, round {round}: {error}", run.contender, run.backend, run.measure)?;
        }
    }
    Ok(out)
}

/// The last column has what the first of the [`FLOORS`] that has run makes of the same target.
fn targets_table(verdicts: &[Verdict], floors: &[Vec<Verdict>]) -> Result<String> {
    let mut out = String::from(
        "| Measure | Backend | Against | Ratio | Target | Result | Without anymq |\n|---|---|---|--:|---|---|--:|\n",
    );
    for verdict in verdicts {
        let Verdict { title, backend, against, goal, .. } = verdict;
        let value = with_interval(verdict);
        let result = verdict.met().map_or("**a run failed**", |met| if met { "met" } else { "**missed**" });
        let is_same = |other: &&Verdict| {
            (other.section, other.title, other.backend) == (verdict.section, title, *backend)
        };
        let floor = FLOORS.iter().zip(floors).find_map(|(contender, verdicts)| {
            let floor =
                verdicts.iter().find(is_same).filter(|floor| floor.against != contender.to_string())?;
            Some(format!("{contender}: {}", with_interval(floor)))
        });
        let floor = floor.unwrap_or_default();
        writeln!(out, "| {title} | {backend} | {against} | {value} | {goal} | {result} | {floor} |")?;
    }
    let met = verdicts.iter().filter(|verdict| verdict.met() == Some(true)).count();
    writeln!(out, "\n{met} of {} met.", verdicts.len())?;
    Ok(out)
}

/// As in `0.92 (0.89–0.95)`. It is empty if a run has failed.
fn with_interval(verdict: &Verdict) -> String {
    let Some(estimate) = verdict.value else { return String::new() };
    let unit = if matches!(verdict.goal, Goal::UnderPercent(_)) { "%" } else { "" };
    let (value, shown) = (estimate.value(), verdict.goal.show(estimate.value()));
    match estimate.margin() {
        Some(margin) => format!("{shown}{unit} ({:.2}–{:.2})", value / margin, value * margin),
        None => format!("{shown}{unit}"),
    }
}

fn figures_table(out: &mut String, results: &Results, row: &Row) -> Result<()> {
    let mut heading = format!(
        "\n### {}\n\n| Backend | Contender | Median, {} | Spread | CPU, µs | Peak, MiB | Runs |\n\
         |---|---|--:|--:|--:|--:|--:|\n",
        row.title,
        row.unit()
    );
    for &backend in Backend::value_variants() {
        for &contender in Contender::value_variants() {
            let runs = results.of(row.measure, backend, contender);
            let values = runs.values(row.figure);
            let spread = values
                .first()
                .zip(values.last())
                .map(|(&least, &most)| [short(least), short(most)].join("–"));
            let count = match runs.0.len() - values.len() {
                0 if values.is_empty() => continue,
                0 => values.len().to_string(),
                failed => format!("{}, and {failed} failed", values.len()),
            };
            let [median, cpu, peak] = [row.figure, &row.cpu(), "peak_mib"]
                .map(|name| runs.median(name).map(short).unwrap_or_default());
            let (heading, spread) = (std::mem::take(&mut heading), spread.unwrap_or_default());
            writeln!(
                out,
                "{heading}| {backend} | {contender} | {median} | {spread} | {cpu} | {peak} | {count} |"
            )?;
        }
    }
    Ok(())
}

/// Three significant digits.
fn short(value: f64) -> String {
    let (value, suffix) = match value {
        999_500.0.. => (value / 1e6, "M"),
        999.5.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{suffix}")
}
