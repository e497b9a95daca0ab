//! The report's rows, and finding their figures among the results.

use crate::{
    plan::{
        Backend, Contender,
        Measure::{self, *},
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
    row("Publish, a tenth of the messages", BulkTenth, "publish_per_s"),
    row("Consume, a tenth of the messages", BulkTenth, "consume_per_s"),
    row("Pipelined publish to handler, 10 topics", Topics, "relay_per_s"),
    row("Pipelined publish to handler, 100 topics", TopicsMany, "relay_per_s"),
    row("Calls, 640 in flight", CallsMany, "call_per_s"),
    row("Idle, 100 subscriptions", TopicsMany, "idle_percent"),
];

impl Row {
    pub fn is_time(&self) -> bool {
        self.figure.ends_with("_us")
    }

    pub fn unit(&self) -> &'static str {
        match self.figure {
            "idle_percent" => "% of a core",
            _ if self.is_time() => "µs",
            _ => "per second",
        }
    }

    /// The name of the figure for CPU time.
    pub fn cpu(&self) -> String {
        format!("{}_cpu_us", self.figure.split('_').next().unwrap_or_default())
    }
}

pub struct Results(pub Vec<Record>);

impl Results {
    pub fn of(&self, measure: Measure, backend: Backend, contender: Contender) -> Runs<'_> {
        let wanted = |Record { run, .. }: &&Record| {
            (run.measure, run.backend, run.contender) == (measure, backend, contender)
        };
        Runs(self.0.iter().filter(wanted).map(|record| &record.outcome).collect())
    }
}

/// The rounds of one contender at one measure.
pub struct Runs<'a>(pub Vec<&'a Outcome>);

impl Runs<'_> {
    /// Sorted. A failed run has none.
    pub fn values(&self, figure: &str) -> Vec<f64> {
        let value = |outcome: &&Outcome| match outcome {
            Outcome::Figures(figures) => figures.0.get(figure).copied(),
            Outcome::Error(_) => None,
        };
        let mut values: Vec<_> = self.0.iter().filter_map(value).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    pub fn median(&self, figure: &str) -> Option<f64> {
        let values = self.values(figure);
        Some(values[values.len().checked_sub(1)? / 2].midpoint(values[values.len() / 2]))
    }
}
