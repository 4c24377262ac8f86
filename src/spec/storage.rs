//! `[storage]`: how much of the past is kept.

use std::time::Duration;

use super::Error;
use super::table::{Entry, Table};
use crate::store::Retention;

const DAY: Duration = Duration::from_secs(24 * 3600);
const MEGABYTE: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StorageSettings {
    pub events: Retention,
    pub evidence: Retention,
}

impl Default for StorageSettings {
    fn default() -> Self {
        let retention = |days, megabytes: u64| Retention {
            age: DAY * days,
            bytes: megabytes * MEGABYTE,
        };
        Self {
            events: retention(30, 2000),
            evidence: retention(14, 10_000),
        }
    }
}

pub fn read(mut table: Table) -> Result<StorageSettings, Error> {
    let mut settings = StorageSettings::default();
    let StorageSettings { events, evidence } = &mut settings;
    table.set("events_days", &mut events.age, days)?;
    table.set("events_megabytes", &mut events.bytes, megabytes)?;
    table.set("evidence_days", &mut evidence.age, days)?;
    table.set("evidence_megabytes", &mut evidence.bytes, megabytes)?;
    table.finish()?;
    Ok(settings)
}

fn days(entry: &Entry) -> Result<Duration, Error> {
    entry.within(0.0001..=36500.0).map(|days| DAY.mul_f64(days))
}

/// In bytes.
pub fn megabytes(entry: &Entry) -> Result<u64, Error> {
    Ok(entry.within(1..=1_000_000_000_u64)? * MEGABYTE)
}
