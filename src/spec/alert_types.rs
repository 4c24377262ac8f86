//! `[alerts.NAME]`, as the user wrote it.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::classifier_types::AttributesSpec;
use crate::alerts::Day;
use crate::message::{Direction, Kind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlertSpec {
    pub streams: Option<Vec<String>>,
    pub types: Option<Vec<Kind>>,
    pub lines: Option<Vec<String>>,
    pub zones: Option<Vec<String>>,
    pub direction: Option<Direction>,
    pub labels: Option<Vec<String>>,
    pub attributes: Option<AttributesSpec>,
    pub attribute_wait_seconds: Option<f64>,
    pub min_stay_seconds: Option<f64>,
    pub schedule: Option<ScheduleSpec>,
    pub cooldown_seconds: Option<f64>,
    pub to: Option<Vec<String>>,
}

/// One window, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScheduleSpec(pub Vec<WindowSpec>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WindowSpec {
    pub days: Option<Vec<Day>>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub timezone: Option<String>,
}

/// An untagged enum would lose the cause and the line of an error inside a window.
impl<'de> Deserialize<'de> for ScheduleSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScheduleVisitor)
    }
}

struct ScheduleVisitor;

impl<'de> Visitor<'de> for ScheduleVisitor {
    type Value = ScheduleSpec;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table with `from`, `to` and `timezone`, or a list of them")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ScheduleSpec, A::Error> {
        let window = WindowSpec::deserialize(MapAccessDeserializer::new(map))?;
        Ok(ScheduleSpec(vec![window]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<ScheduleSpec, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(ScheduleSpec)
    }
}
