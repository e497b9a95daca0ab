//! The report's rows, and finding their figures among the results.

use super::estimate::Estimate;
use crate::{
    plan::{
        Backend, Contender,
        Measure::{self, *},
        Run,
    },
    record::{Outcome, Record},
};

pub struct Row {
    pub title: &'static str,
    pub measure: Measure,
    pub figure: &'static str,
}

const fn row(title: &'static str, measure: Measure, figure: &'static str) -> Row {
    Row { title, measure, figure }
}

pub const ROWS: &[Row] = &[
    row("Publish, 1,000 in flight", Bulk, "publish_per_s"),
    row("Consume and ack", Bulk, "consume_per_s"),
    row("One publish at a time", Single, "publish_per_s"),
    row("Call, p50", Call, "call_p50_us"),
    row("Calls, 64 in flight", Calls, "call_per_s"),
    row("Publish, 64 B", BulkSmall, "publish_per_s"),
    row("Consume, 64 B", BulkSmall, "consume_per_s"),
    row("Publish, 64 KiB", BulkLarge, "publish_per_s"),
    row("Consume, 64 KiB", BulkLarge, "consume_per_s"),
    row("Publish, with keys", BulkKeys, "publish_per_s"),
    row("Consume, with keys", BulkKeys, "consume_per_s"),
    row("Consume, with a crash limit", BulkCrashLimit, "consume_per_s"),
    row("Publish to handler", Handler, "relay_per_s"),
    row("Publish to handler, with metrics", HandlerMetrics, "relay_per_s"),
    row("Publish to handler, with traces", HandlerTraces, "relay_per_s"),
    row("Publish to handler, with a crash limit", HandlerCrashLimit, "relay_per_s"),
    row("Call with 64 B, p50", CallSmall, "call_p50_us"),
    row("Chunks in one stream", Stream, "chunk_per_s"),
    row("Pipelined publish to handler, one key", OneKey, "relay_per_s"),
    row("Publish, 64 B, ten times as long", BulkTenfold, "publish_per_s"),
    row("Pipelined publish to handler, 10 topics", Topics, "relay_per_s"),
    row("Pipelined publish to handler, 100 topics", TopicsMany, "relay_per_s"),
    row("Calls, 640 in flight", CallsMany, "call_per_s"),
    row("Idle, 100 subscriptions", TopicsMany, "idle_percent"),
];

impl Row {
    pub fn is_time(&self) -> bool {
        self.figure.ends_with("_us")
    }

    pub fn is_percentage(&self) -> bool {
        self.figure.ends_with("_percent")
    }

    pub fn unit(&self) -> &'static str {
        if self.is_percentage() {
            "% of a core"
        } else if self.is_time() {
            "µs"
        } else {
            "per second"
        }
    }

    /// The name of the figure for CPU time.
    pub fn cpu(&self) -> String {
        format!("{}_cpu_us", self.figure.split('_').next().unwrap_or_default())
    }
}

pub struct Results(pub Vec<Record>);

/// A row is repeated until each interval reaches no further than this factor from its value.
const STEADY_MARGIN: f64 = 1.1;

/// Two runs can agree by chance.
const MIN_RUNS: usize = 3;

impl Results {
    pub fn of(&self, measure: Measure, backend: Backend, contender: Contender) -> Runs<'_> {
        let wanted = |Record { run, .. }: &&Record| {
            (run.measure, run.backend, run.contender) == (measure, backend, contender)
        };
        Runs(self.0.iter().filter(wanted).collect())
    }

    pub fn failures(&self) -> usize {
        self.0.iter().filter(|record| matches!(record.outcome, Outcome::Error(_))).count()
    }

    /// Whether the runs of one measure on one backend tell each contender's ratio to anymq closely enough. anymq's ratio to
    /// itself stands for those to its other rows.
    pub fn are_steady(&self) -> bool {
        let is_steady = |run: &Run, row: &Row| {
            let estimate = |contender| {
                let values = self.of(run.measure, run.backend, contender).values(row.figure);
                Estimate::of(&values).filter(|_| values.len() >= MIN_RUNS)
            };
            let Some(theirs) = estimate(run.contender) else { return false };
            let ours = estimate(Contender::Anymq).unwrap_or(theirs);
            ours.over(theirs).margin().is_some_and(|margin| margin <= STEADY_MARGIN)
        };
        let all_rows_are_steady = |record: &Record| {
            // An idle share near zero varies by any factor.
            let mut rows =
                ROWS.iter().filter(|row| row.measure == record.run.measure && !row.is_percentage());
            rows.all(|row| record.figure(row.figure).is_none() || is_steady(&record.run, row))
        };
        !self.0.is_empty() && self.0.iter().all(all_rows_are_steady)
    }
}

/// The rounds of one contender at one measure.
pub struct Runs<'a>(pub Vec<&'a Record>);

impl Runs<'_> {
    /// Sorted. A failed run has none.
    pub fn values(&self, figure: &str) -> Vec<f64> {
        let mut values: Vec<_> = self.0.iter().filter_map(|record| record.figure(figure)).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    pub fn estimate(&self, figure: &str) -> Option<Estimate> {
        Estimate::of(&self.values(figure))
    }

    pub fn median(&self, figure: &str) -> Option<f64> {
        let values = self.values(figure);
        Some(values[values.len().checked_sub(1)? / 2].midpoint(values[values.len() / 2]))
    }
}
