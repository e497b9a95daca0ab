//! The lines for a crate's Cargo features.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    compare::Lines,
    json::{elements, text},
};

/// Each feature of a package of `cargo metadata`, and the other features of that package which it turns on.
pub(crate) fn list(package: &Value) -> Lines {
    let mut lines = Lines::new();
    let Some(features) = package["features"].as_object() else { return lines };
    for name in features.keys() {
        lines.insert(format!("feature {name}"));
        let mut enabled = BTreeSet::new();
        let mut unvisited = vec![name.as_str()];
        while let Some(feature) = unvisited.pop() {
            for other in elements(&features[feature]).map(text) {
                if features.contains_key(other) && enabled.insert(other) {
                    unvisited.push(other);
                }
            }
        }
        lines.extend(enabled.iter().map(|other| format!("feature {name} enables {other}")));
    }
    lines
}
