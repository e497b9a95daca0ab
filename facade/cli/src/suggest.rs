//! Finding the name that was meant.

use anymq::Mq;

use crate::failure::{Failure, Outcome};

/// From 0 to 1, by the edits between two names.
const LEAST_SIMILARITY: f64 = 0.5;

/// Adds the nearest name to a failure that a mistyped topic or group may have caused.
pub(crate) async fn if_mistyped<T>(
    mq: &Mq,
    topic: &str,
    group: Option<&str>,
    outcome: Outcome<T>,
) -> Outcome<T> {
    let Err(Failure::NotFound(text)) = outcome else { return outcome };
    Err(Failure::NotFound(match question(mq, topic, group).await {
        Some(question) => format!("{text}\n{question}"),
        None => text,
    }))
}

/// None if the names are right, or nothing is near, or the broker does not tell.
pub(crate) async fn question(mq: &Mq, topic: &str, group: Option<&str>) -> Option<String> {
    let topics = mq.topics().await.ok()?;
    if !topics.items().iter().any(|known| known == topic) {
        let near = nearest(topic, topics.items().iter().map(String::as_str))?;
        return Some(format!("did you mean topic '{near}'?"));
    }
    let (group, groups) = (group?, mq.groups(Some(topic)).await.ok()?);
    let known = || groups.items().iter().map(|known| known.id().group());
    if known().any(|known| known == group) {
        return None;
    }
    Some(format!("did you mean group '{}'?", nearest(group, known())?))
}

fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let similarity =
        |other: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    let scored =
        known.map(|other| (similarity(other), other)).filter(|(score, _)| *score >= LEAST_SIMILARITY);
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}
