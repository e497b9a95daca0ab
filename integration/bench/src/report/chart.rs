//! anymq's speed over the like-for-like raw client's, as a grid of bars: a line for each row, and a column for each broker.

use std::fmt::{self, Write};

use super::targets::{LIKE_FOR_LIKE, Verdict};
use crate::plan::Backend;

const BROKERS: [(Backend, &str); 4] = [
    (Backend::Pulsar, "Pulsar"),
    (Backend::Amqp, "RabbitMQ"),
    (Backend::Rocketmq, "RocketMQ"),
    (Backend::Kafka, "Kafka"),
];

const LABELS: f64 = 170.0;
const COLUMN: f64 = 170.0;
const BAR: f64 = 120.0;
const LINE: f64 = 22.0;

pub fn svg(verdicts: &[Verdict]) -> Result<String, fmt::Error> {
    let verdicts: Vec<_> = verdicts.iter().filter(|verdict| verdict.section == LIKE_FOR_LIKE).collect();
    let ends = verdicts.iter().filter_map(|verdict| verdict.value);
    let longest = ends.map(|end| end.value() * end.margin().unwrap_or(1.0)).fold(2.0, f64::max);
    let length = |ratio: f64| BAR * ratio / longest;
    let left = |backend: Backend| LABELS + COLUMN * f64::from(backend as u8);
    let (mut body, mut y, mut title) = (String::new(), LINE, "");
    for (backend, name) in BROKERS {
        writeln!(body, r#"<text x="{}" y="{y}" font-weight="bold">{name}</text>"#, left(backend))?;
    }
    for verdict in verdicts {
        if verdict.title != title {
            (title, y) = (verdict.title, y + LINE);
            writeln!(body, r#"<text x="10" y="{y}">{title}</text>"#)?;
        }
        let (x, top) = (left(verdict.backend), y - 11.0);
        let Some(estimate) = verdict.value else {
            writeln!(body, r#"<text x="{x}" y="{y}">a run failed</text>"#)?;
            continue;
        };
        let ratio = estimate.value();
        for (width, colour) in [(BAR, "#eee"), (length(ratio), "#56b4e9")] {
            writeln!(body, r#"<rect x="{x}" y="{top}" width="{width:.1}" height="13" fill="{colour}"/>"#)?;
        }
        writeln!(body, r#"<path d="M{:.1} {}v17" stroke="gray"/>"#, x + length(1.0), top - 2.0)?;
        if let Some(margin) = estimate.margin() {
            let (from, to) = (x + length(ratio / margin), x + length(ratio * margin));
            writeln!(body, r#"<path d="M{from:.1} {}H{to:.1}" stroke="black"/>"#, top + 6.5)?;
        }
        writeln!(body, r#"<text x="{}" y="{y}">{ratio:.2}</text>"#, x + BAR + 5.0)?;
    }
    let (width, legend, height) = (LABELS + COLUMN * BROKERS.len() as f64, y + LINE * 1.4, y + LINE * 2.0);
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"
 font-family="sans-serif" font-size="12" role="img">
<title>anymq's speed over that of the broker's own client, tuned</title>
<rect width="100%" height="100%" fill="white"/>
{body}<text x="10" y="{legend}">anymq's speed over the tuned client's. At the grey mark they are equal. The black line is the 95% confidence interval.</text>
</svg>
"#
    ))
}
