//! The ratios as a grid of bars: a line for each target, and a column for each backend.

use std::fmt::{self, Write};

use clap::ValueEnum;

use super::{
    estimate::Estimate,
    targets::{Goal, Verdict},
};
use crate::plan::Backend;

const LABELS: f64 = 250.0;
const COLUMN: f64 = 140.0;
const BAR: f64 = 92.0;
const LINE: f64 = 20.0;
const MET: &str = "#0072b2";
const MISSED: &str = "#d55e00";

/// The scale is logarithmic, from 1/8 to 16.
fn length(ratio: f64) -> f64 {
    BAR * ((ratio.log2() + 3.0) / 7.0).clamp(0.01, 1.0)
}

pub fn svg(verdicts: &[Verdict]) -> Result<String, fmt::Error> {
    let backends = Backend::value_variants();
    let left = |backend: Backend| LABELS + COLUMN * f64::from(backend as u8);
    let (mut body, mut y, mut section, mut title) = (String::new(), LINE, "", "");
    for &backend in backends {
        writeln!(body, r#"<text x="{}" y="{y}" font-weight="bold">{backend}</text>"#, left(backend))?;
    }
    for verdict in verdicts {
        let (Goal::AtLeast(goal) | Goal::AtMost(goal)) = verdict.goal else { continue };
        if verdict.section != section {
            (section, title, y) = (verdict.section, "", y + LINE * 1.4);
            writeln!(body, r#"<text x="10" y="{y}" font-weight="bold">{section}</text>"#)?;
        }
        if verdict.title != title {
            (title, y) = (verdict.title, y + LINE);
            writeln!(body, r#"<text x="10" y="{y}">{title}</text>"#)?;
        }
        let (x, top) = (left(verdict.backend), y - 11.0);
        let Some(ratio) = verdict.value.map(Estimate::value) else {
            writeln!(body, r#"<text x="{x}" y="{y}" fill="{MISSED}">a run failed</text>"#)?;
            continue;
        };
        let colour = if verdict.met() == Some(true) { MET } else { MISSED };
        writeln!(body, r##"<rect x="{x}" y="{top}" width="{BAR}" height="13" fill="#eee"/>"##)?;
        writeln!(
            body,
            r#"<rect x="{x}" y="{top}" width="{:.1}" height="13" fill="{colour}"/>"#,
            length(ratio)
        )?;
        writeln!(body, r#"<path d="M{:.1} {}v17" stroke="black"/>"#, x + length(goal), top - 2.0)?;
        let shown = verdict.goal.show(ratio);
        writeln!(body, r#"<text x="{}" y="{y}" fill="{colour}">{shown}</text>"#, x + BAR + 4.0)?;
    }
    let (width, legend, height) = (LABELS + COLUMN * backends.len() as f64, y + LINE * 1.5, y + LINE * 2.0);
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"
 font-family="sans-serif" font-size="12" role="img">
<title>anymq's ratios against its targets</title>
<rect width="100%" height="100%" fill="white"/>
{body}<text x="10" y="{legend}">Ratios of means, on a logarithmic scale from 1/8 to 16. The black mark is the target:
<tspan fill="{MET}">blue meets it</tspan>, <tspan fill="{MISSED}">orange misses it</tspan>.</text>
</svg>
"#
    ))
}
