//! A line of `results.jsonl`.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::plan::{Backend, Contender, Measure, Run};

#[derive(Deserialize, Serialize)]
pub struct Record {
    #[serde(flatten)]
    pub run: Run,
    pub round: usize,
    pub machine: String,
    /// The whole run, with setting up and clearing away.
    pub took_s: f64,
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl Record {
    pub fn is_of(&self, measure: Measure, backend: Backend, contender: Contender) -> bool {
        (self.run.measure, self.run.backend, self.run.contender) == (measure, backend, contender)
    }

    /// A failed run has none.
    pub fn figure(&self, name: &str) -> Option<f64> {
        match &self.outcome {
            Outcome::Figures(figures) => figures.0.get(name).copied(),
            Outcome::Error(_) => None,
        }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Figures(Figures),
    Error(String),
}

/// Each name ends in its unit.
#[derive(Default, Deserialize, Serialize)]
pub struct Figures(pub BTreeMap<String, f64>);

impl Figures {
    pub fn set(&mut self, name: impl Into<String>, value: f64) {
        self.0.insert(name.into(), value);
    }

    /// Sets `<what>_count`, `<what>_s`, `<what>_per_s` and `<what>_cpu_us`.
    pub fn rate(&mut self, what: &str, count: u64, wall: Duration, cpu: Duration) {
        let count = count as f64;
        self.set(format!("{what}_count"), count);
        self.set(format!("{what}_s"), wall.as_secs_f64());
        self.set(format!("{what}_per_s"), count / wall.as_secs_f64());
        self.set(format!("{what}_cpu_us"), cpu.as_secs_f64() * 1e6 / count);
    }
}
