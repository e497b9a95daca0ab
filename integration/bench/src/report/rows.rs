//! The report's rows, and finding their figures among the results.

use super::estimate::Estimate;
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
    row("Publish, 64 B, ten times as long", BulkTenfold, "publish_per_s"),
    row("Pipelined publish to handler, 10 topics", Topics, "relay_per_s"),
    row("Pipelined publish to handler, 100 topics", TopicsMany, "relay_per_s"),
    row("Calls, 640 in flight", CallsMany, "call_per_s"),
    row("Idle, 100 subscriptions", Idle, "idle_percent"),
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

/// Fewer runs too often agree by chance.
const MIN_RUNS: usize = 5;

impl Results {
    pub fn of(&self, measure: Measure, backend: Backend, contender: Contender) -> Runs<'_> {
        Runs(self.0.iter().filter(|record| record.is_of(measure, backend, contender)).collect())
    }

    pub fn failures(&self) -> usize {
        self.0.iter().filter(|record| matches!(record.outcome, Outcome::Error(_))).count()
    }

    /// The speed of `ours` over that of `theirs`.
    ///
    /// The machine's own speed changes from minute to minute, and within a round that moves both alike. So only the rounds
    /// that they share count, if there are any.
    pub fn ratio(&self, row: &Row, backend: Backend, ours: Contender, theirs: Contender) -> Option<Estimate> {
        let (over, under) = if row.is_time() { (theirs, ours) } else { (ours, theirs) };
        let apart = |contender| self.of(row.measure, backend, contender).estimate(row.figure);
        Estimate::of(&self.ratios_by_round(row, backend, over, under))
            .or_else(|| Some(apart(over)?.over(apart(under)?)))
    }

    fn ratios_by_round(&self, row: &Row, backend: Backend, over: Contender, under: Contender) -> Vec<f64> {
        let round_of = |record: &Record| (record.run.measure, record.run.backend, record.round);
        let mut ratios = Vec::new();
        for round in self.0.chunk_by(|a, b| round_of(a) == round_of(b)) {
            let figures = |contender| {
                let runs = round.iter().filter(move |record| record.is_of(row.measure, backend, contender));
                runs.filter_map(|record| record.figure(row.figure))
            };
            ratios.extend(figures(over).zip(figures(under)).map(|(over, under)| over / under));
        }
        ratios
    }

    /// Whether the contender's ratios to anymq are known closely enough. For anymq, and where anymq does not run, the
    /// contender's ratio to itself stands for those to its other measures.
    pub fn is_steady(&self, measure: Measure, backend: Backend, contender: Contender) -> bool {
        let runs = self.of(measure, backend, contender);
        let is_paired =
            contender != Contender::Anymq && !self.of(measure, backend, Contender::Anymq).0.is_empty();
        let ratio = |row: &Row| {
            if runs.values(row.figure).len() < MIN_RUNS {
                None
            } else if is_paired {
                self.ratio(row, backend, Contender::Anymq, contender)
            } else {
                runs.estimate(row.figure).map(|own| own.over(own))
            }
        };
        let is_close =
            |row| ratio(row).and_then(Estimate::margin).is_some_and(|margin| margin <= STEADY_MARGIN);
        // An idle share near zero varies by any factor, so one run must do.
        let mut rows = ROWS.iter().filter(|row| row.measure == measure && !row.is_percentage());
        !runs.0.is_empty() && rows.all(is_close)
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
