//! `/api/v1/counts`: totals by the minute, hour or day, as JSON or CSV.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiError, ApiState};
use crate::store::{CountQuery, CountRow, Interval};

const COLUMNS: &str = "start,end,stream,rule,kind,label,in,out,coverage,\
                       peak_occupancy,mean_stay_seconds,p90_stay_seconds\r\n";

/// An empty name or time is the same as none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// Only this stream's.
    stream: Option<String>,
    /// Only those of the line or the zone with this name.
    rule: Option<String>,
    /// Only those of objects with this label.
    label: Option<String>,
    /// The interval of a row; an hour by default.
    by: Option<Interval>,
    /// RFC 3339, or a date or a time in `timezone`. By default the range has 24 hours.
    since: Option<String>,
    /// The end of the range, which is not in it; now by default.
    until: Option<String>,
    /// An IANA name; UTC by default.
    timezone: Option<String>,
    /// JSON by default.
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
}

#[derive(Serialize, JsonSchema)]
pub struct Counts {
    /// By stream, time, rule and label.
    counts: Vec<CountRow>,
}

fn bad_request(reason: impl Into<String>) -> ApiError {
    ApiError(StatusCode::BAD_REQUEST, reason.into())
}

impl Choice {
    fn into_query(self) -> Result<CountQuery, ApiError> {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let timezone = match given(self.timezone) {
            Some(name) => TimeZone::get(&name)
                .map_err(|_| bad_request("timezone: expected a name such as Europe/Berlin"))?,
            None => TimeZone::UTC,
        };
        let time = |key: &str, text: Option<String>| {
            let Some(text) = given(text) else {
                return Ok(None);
            };
            let problem = "expected a time such as 2026-05-04T09:00:00Z, or a date; `+` is %2B";
            let time = parse_time(&text, &timezone).map(Some);
            time.ok_or_else(|| bad_request(format!("{key}: {problem}")))
        };
        let (since, until) = (time("since", self.since)?, time("until", self.until)?);
        if since
            .zip(until)
            .is_some_and(|(since, until)| since >= until)
        {
            return Err(bad_request("since: expected a time before `until`"));
        }
        let until = until.unwrap_or_else(Timestamp::now);
        let (_, end) = Interval::Hour.around(until.as_millisecond() - 1, &timezone);
        let day_before = end - SignedDuration::from_hours(24).as_millis() as i64;
        Ok(CountQuery {
            stream: given(self.stream),
            rule: given(self.rule),
            label: given(self.label),
            by: self.by.unwrap_or_default(),
            since: since
                .unwrap_or(Timestamp::from_millisecond(day_before).unwrap_or(Timestamp::MIN)),
            until,
            timezone,
        })
    }
}

fn parse_time(text: &str, timezone: &TimeZone) -> Option<Timestamp> {
    let local = || timezone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(local)
}

pub async fn list(
    State(api): ApiState,
    Query(choice): Query<Choice>,
) -> Result<Response, ApiError> {
    let is_csv = choice.format == Some(Format::Csv);
    let found = api.deps.store.counts(choice.into_query()?).await;
    let Some(counts) = found.map_err(ApiError::internal)? else {
        return Err(bad_request(format!(
            "that is over {} rows; ask for one stream, a shorter range or a longer interval",
            CountQuery::MAX_ROWS
        )));
    };
    // A large answer takes many milliseconds to write out.
    let response = tokio::task::spawn_blocking(move || {
        if !is_csv {
            return Json(Counts { counts }).into_response();
        }
        let headers = [
            (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
            (
                header::CONTENT_DISPOSITION,
                "attachment; filename=\"counts.csv\"",
            ),
        ];
        (headers, csv(&counts)).into_response()
    });
    response.await.map_err(ApiError::internal)
}

fn csv(rows: &[CountRow]) -> String {
    let number = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
    let mut csv = COLUMNS.to_owned();
    for row in rows {
        let cells = [
            row.start.to_string(),
            row.end.to_string(),
            text_cell(&row.stream),
            text_cell(&row.rule),
            row.kind.to_owned(),
            text_cell(row.label.as_deref().unwrap_or_default()),
            row.inward.to_string(),
            row.outward.to_string(),
            row.coverage.to_string(),
            number(row.peak_occupancy.map(|count| count as f64)),
            number(row.mean_stay_seconds),
            number(row.p90_stay_seconds),
        ];
        csv.push_str(&cells.join(","));
        csv.push_str("\r\n");
    }
    csv
}

/// Quotes a name as RFC 4180 says. One that a spreadsheet would run as a formula gets an apostrophe
/// in front. Some spreadsheets split at `;`, so that is quoted too.
fn text_cell(name: &str) -> String {
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']);
    let text = if is_formula {
        format!("'{name}")
    } else {
        name.to_owned()
    };
    if text.contains([',', ';', '"', '\t', '\r', '\n']) {
        return format!("\"{}\"", text.replace('"', "\"\""));
    }
    text
}
