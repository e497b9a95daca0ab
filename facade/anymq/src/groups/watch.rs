//! Reading the groups again and again, for their rates.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use anymq_core::{Purpose, Result};
use tokio::time::Instant;

use super::{
    info::{Failures, GroupId, GroupInfo},
    inspect,
    listing::{Listed, Names},
};
use crate::{context::Context, error::during};

/// How often the names, the dead letters and the retries are read. They cost more than the rest, and change less.
const SURVEY_INTERVAL: Duration = Duration::from_secs(10);

/// A rate is the mean over about this long.
const RATE_WINDOW: Duration = Duration::from_secs(10);

/// Readings of all groups, with their rates and the age of their oldest messages.
#[derive(Debug)]
pub struct GroupWatch {
    cx: Arc<Context>,
    topic: Option<String>,
    survey: Option<Survey>,
    /// Oldest first.
    samples: HashMap<GroupId, VecDeque<Sample>>,
}

#[derive(Debug)]
struct Survey {
    names: Names,
    failures: Vec<Failures>,
    read_at: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    at: Instant,
    published: u64,
    backlog: u64,
}

impl GroupWatch {
    pub(crate) fn new(cx: &Arc<Context>, topic: Option<&str>) -> Self {
        Self { cx: cx.clone(), topic: topic.map(Into::into), survey: None, samples: HashMap::new() }
    }

    /// Reads the groups. The list of them, their dead letters and their retries may be 10 s old. Rates cover the last 10 s, or
    /// else the time since the last reading. RabbitMQ's are its own, over about 5 s.
    pub async fn read(&mut self) -> Result<Listed<GroupInfo>> {
        let topic = self.topic.clone();
        during("groups", topic.as_deref(), self.take_reading()).await
    }

    async fn take_reading(&mut self) -> Result<Listed<GroupInfo>> {
        let cx = &*self.cx;
        let _operation = cx.connection.begin_operation()?;
        let survey = match self.survey.take().filter(|survey| survey.read_at.elapsed() < SURVEY_INTERVAL) {
            Some(recent) => recent,
            None => {
                let names = Names::read(cx, self.topic.as_deref()).await?;
                Survey { failures: inspect::failures(cx, &names).await?, names, read_at: Instant::now() }
            }
        };
        let figures = cx.admin.inspect(&survey.names.groups, Purpose::Watch).await?;
        let mut groups = inspect::combine(cx, &survey.names, figures, &survey.failures);
        self.survey = Some(survey);

        let (mut earlier, at) = (std::mem::take(&mut self.samples), Instant::now());
        for group in &mut groups.items {
            let Some((published, backlog)) = group.figures.published.zip(group.figures.backlog) else {
                continue;
            };
            let mut samples = earlier.remove(&group.id).unwrap_or_default();
            group.figures.rates = add_sample(&mut samples, Sample { at, published, backlog });
            self.samples.insert(group.id.clone(), samples);
        }
        Ok(groups)
    }

    /// Has the next reading ask for everything anew.
    pub fn refresh(&mut self) {
        self.survey = None;
    }
}

/// Gives the rates in and out.
fn add_sample(samples: &mut VecDeque<Sample>, new: Sample) -> Option<(f64, f64)> {
    // A broker's count starts over when it restarts.
    if samples.back().is_some_and(|last| last.published > new.published) {
        samples.clear();
    }
    while samples.get(1).is_some_and(|second| new.at - second.at >= RATE_WINDOW) {
        samples.pop_front();
    }
    let old = samples.front().copied();
    samples.push_back(new);
    let old = old.filter(|old| old.at < new.at)?;
    let seconds = (new.at - old.at).as_secs_f64();
    let arrived = new.published - old.published;
    let left = (old.backlog + arrived).saturating_sub(new.backlog);
    Some((arrived as f64 / seconds, left as f64 / seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_cover_the_window_and_start_over_with_the_brokers_count() {
        let (start, mut samples) = (Instant::now(), VecDeque::new());
        let mut add = |seconds, published, backlog| {
            add_sample(&mut samples, Sample { at: start + Duration::from_secs(seconds), published, backlog })
        };
        assert_eq!(add(0, 1000, 50), None);
        assert_eq!(add(2, 1020, 60), Some((10.0, 5.0)));
        assert_eq!(add(12, 1020, 0), Some((0.0, 6.0)));
        assert_eq!(add(14, 3, 0), None);
        assert_eq!(add(15, 5, 0), Some((2.0, 2.0)));
    }
}
