//! An event as the API sends it: what its user may see of it, or only its number.

use oda::{Record, Viewer};
use schemars::JsonSchema;
use serde::Serialize;

/// An event as this caller gets it.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "ShownEvent")]
pub(crate) enum Shown {
    Whole(Record),
    Hidden(Hidden),
}

/// An event that the host keeps from this caller. It keeps its number, so that there is no gap.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "HiddenEvent")]
pub(crate) enum Hidden {
    Hidden { seq: u64, at_ms: u64 },
}

impl Shown {
    pub(crate) fn to(viewer: Viewer<'_>, &Record { seq, at_ms, ref event, .. }: &Record) -> Self {
        match viewer.event(event) {
            Some(event) => Self::Whole(Record::new(seq, at_ms, event)),
            None => Self::Hidden(Hidden::Hidden { seq, at_ms }),
        }
    }
}
