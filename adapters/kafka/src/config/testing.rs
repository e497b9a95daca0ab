//! Short forms for the unit tests that read settings.

use anymq_core::{ErrorKind, Settings, settings::Section};
use serde_json::Value;

use super::Config;

pub(crate) fn settings(table: Value) -> Settings {
    Settings::new(Section::new(table))
}

pub(crate) fn refusal(settings: &Settings) -> String {
    let error = Config::read(settings).err().expect("the settings are refused");
    assert_eq!(error.kind(), ErrorKind::Config);
    format!("{error:?}")
}
