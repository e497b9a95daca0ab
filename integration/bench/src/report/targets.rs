//! What anymq aims for, and whether the results meet it.

use std::fmt;

use clap::ValueEnum;

use super::{
    estimate::Estimate,
    rows::{ROWS, Results, Row},
};
use crate::plan::{Backend, Contender, Contender::*, Measure, Measure::*};

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    /// Of a core. This one is no ratio.
    UnderPercent(f64),
}

impl Goal {
    /// Two decimals, or three where two would make a miss look like the goal.
    pub fn show(self, value: f64) -> String {
        let (Self::AtLeast(limit) | Self::AtMost(limit) | Self::UnderPercent(limit)) = self;
        format!("{value:.*}", if (value - limit).abs() < 0.005 { 3 } else { 2 })
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(limit) => write!(f, "≥ {limit:.2}"),
            Self::AtMost(limit) => write!(f, "≤ {limit:.2}"),
            Self::UnderPercent(limit) => write!(f, "< {limit}%"),
        }
    }
}

pub struct Verdict {
    pub section: &'static str,
    pub title: &'static str,
    pub backend: Backend,
    pub against: String,
    /// None if one of anymq's runs failed, or all of the other side's did.
    pub value: Option<Estimate>,
    pub goal: Goal,
}

impl Verdict {
    pub fn met(&self) -> Option<bool> {
        self.value.map(Estimate::value).map(|value| match self.goal {
            Goal::AtLeast(limit) => value >= limit,
            Goal::AtMost(limit) => value <= limit,
            Goal::UnderPercent(limit) => value < limit,
        })
    }
}

pub const LIKE_FOR_LIKE: &str = "Speed over the like-for-like raw client";

/// A title, and a measure with its figure for each side.
type Pair = (&'static str, (Measure, &'static str), (Measure, &'static str));

const STREAM: Pair = ("Chunks in one stream", (Stream, "chunk_per_s"), (OneKey, "relay_per_s"));

const CRASH_LIMIT: [Pair; 2] = [
    ("Consume, with a crash limit", (BulkCrashLimit, "consume_per_s"), (Bulk, "consume_per_s")),
    ("Publish to handler, with a crash limit", (HandlerCrashLimit, "relay_per_s"), (Handler, "relay_per_s")),
];

const KEYS: Pair = ("Consume, with keys", (BulkKeys, "consume_per_s"), (Bulk, "consume_per_s"));

const TOPICS: Pair =
    ("10× the topics: CPU per message", (TopicsMany, "relay_cpu_us"), (Topics, "relay_cpu_us"));

const TENFOLD: [Pair; 4] = [
    ("10× the messages: CPU per publish", (BulkTenfold, "publish_cpu_us"), (BulkSmall, "publish_cpu_us")),
    ("10× the messages: CPU per consume", (BulkTenfold, "consume_cpu_us"), (BulkSmall, "consume_cpu_us")),
    ("10× the messages: peak memory", (BulkTenfold, "peak_mib"), (BulkSmall, "peak_mib")),
    ("10× the calls in flight: CPU per call", (CallsMany, "call_cpu_us"), (Calls, "call_cpu_us")),
];

/// A verdict on each target whose two sides have both run, with `subject` in anymq's place.
pub fn judge(results: &Results, subject: Contender) -> Vec<Verdict> {
    let judges = || Backend::value_variants().iter().map(|&backend| Judge { results, backend, subject });
    let mut verdicts = Vec::new();
    // An idle share is no speed, and has a target of its own.
    for row in ROWS.iter().filter(|row| !row.is_percentage()) {
        verdicts.extend(judges().filter_map(|judge| judge.against_best(LIKE_FOR_LIKE, row, &[Like], 0.95)));
    }
    for row in ROWS {
        verdicts.extend(judges().filter_map(|judge| judge.against_raw(row)));
    }
    for row in ROWS {
        verdicts.extend(judges().filter_map(|judge| judge.against_peers(row)));
    }
    let section = "Speed over pipelined publish to handler";
    verdicts.extend(judges().filter_map(|judge| judge.against_itself(section, STREAM, Goal::AtLeast(0.8))));
    let section = "Speed over the same without keys";
    verdicts.extend(judges().filter_map(|judge| judge.against_itself(section, KEYS, Goal::AtLeast(0.8))));
    for pair in CRASH_LIMIT {
        let section = "Speed over the same without a crash limit";
        verdicts
            .extend(judges().filter_map(|judge| judge.against_itself(section, pair, Goal::AtLeast(0.95))));
    }
    let section = "Cost at ten times the load (less is better)";
    verdicts.extend(judges().filter_map(|judge| judge.against_itself(section, TOPICS, Goal::AtMost(1.3))));
    for pair in TENFOLD {
        verdicts.extend(judges().filter_map(|judge| judge.against_itself(section, pair, Goal::AtMost(1.2))));
    }
    verdicts.extend(judges().filter_map(Judge::idle));
    verdicts
}

#[derive(Clone, Copy)]
struct Judge<'a> {
    results: &'a Results,
    backend: Backend,
    subject: Contender,
}

impl Judge<'_> {
    fn has_run(self, measure: Measure, contender: Contender) -> bool {
        !self.results.of(measure, self.backend, contender).0.is_empty()
    }

    /// The subject's figure, which counts only if no run failed.
    fn ours(self, measure: Measure, figure: &str) -> Option<Estimate> {
        let runs = self.results.of(measure, self.backend, self.subject);
        runs.estimate(figure).filter(|_| runs.values(figure).len() == runs.0.len())
    }

    /// Where the raw client is faster at its defaults than tuned, those are the mark.
    fn against_raw(self, row: &Row) -> Option<Verdict> {
        let goal = match (self.backend, row.measure, row.figure) {
            (Backend::Kafka, Bulk, "consume_per_s") => 0.8,
            (_, Bulk | Calls, _) => 0.9,
            _ => return None,
        };
        let verdict = self.against_best("Speed over the faster raw client", row, &[Tuned, Raw], goal);
        verdict.filter(|_| self.has_run(row.measure, Tuned))
    }

    fn against_peers(self, row: &Row) -> Option<Verdict> {
        let (peers, goal): (&[_], _) = match row.measure {
            Handler => (&[Ruststream], 1.1),
            CallSmall => (&[Openjiuwen], 10.0),
            _ => (&[Ruststream, Shove, Openjiuwen], 1.0),
        };
        self.against_best("Speed over the best peer", row, peers, goal)
    }

    fn against_best(
        self,
        section: &'static str,
        row: &Row,
        others: &[Contender],
        goal: f64,
    ) -> Option<Verdict> {
        let ratio = |other| {
            self.ours(row.measure, row.figure)?;
            self.results.ratio(row, self.backend, self.subject, other)
        };
        let ran = others.iter().filter(|&&other| self.has_run(row.measure, other));
        // No ratio sorts first, so that a failure cannot leave anymq with an easier opponent.
        let rank = |ratio: Option<Estimate>| ratio.map_or(0.0, Estimate::value);
        let (best, value) =
            ran.map(|&other| (other, ratio(other))).min_by(|a, b| rank(a.1).total_cmp(&rank(b.1)))?;
        let (title, against, goal) = (row.title, best.to_string(), Goal::AtLeast(goal));
        self.has_run(row.measure, self.subject).then_some(Verdict {
            section,
            title,
            backend: self.backend,
            against,
            value,
            goal,
        })
    }

    fn against_itself(
        self,
        section: &'static str,
        (title, over, under): Pair,
        goal: Goal,
    ) -> Option<Verdict> {
        let value =
            self.ours(over.0, over.1).zip(self.ours(under.0, under.1)).map(|(ours, other)| ours.over(other));
        let verdict = Verdict {
            section,
            title,
            backend: self.backend,
            against: format!("itself, {}", under.0),
            value,
            goal,
        };
        (self.has_run(over.0, self.subject) && self.has_run(under.0, self.subject)).then_some(verdict)
    }

    fn idle(self) -> Option<Verdict> {
        self.has_run(Idle, self.subject).then(|| Verdict {
            section: "Idle",
            title: "Idle, 100 subscriptions",
            backend: self.backend,
            against: "one core".into(),
            value: self.ours(Idle, "idle_percent"),
            goal: Goal::UnderPercent(1.0),
        })
    }
}
