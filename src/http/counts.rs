//! `/api/v1/counts`: totals by the minute, hour or day, as JSON or CSV.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::peers::{self, Answers, Missing, Question, Scope};
use super::times::{given, parse_time, parse_timezone};
use super::{Api, ApiError, ApiState};
use crate::attributes::AttributeFilter;
use crate::store::{CountQuery, CountRow, CountSums, Exclusions, Interval};

const COLUMNS: [&str; 12] = [
    "start",
    "end",
    "stream",
    "rule",
    "kind",
    "label",
    "in",
    "out",
    "coverage",
    "peak_occupancy",
    "mean_stay_seconds",
    "p90_stay_seconds",
];

/// An empty name or time is the same as none.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// Only this stream's.
    stream: Option<String>,
    /// Only those of the line or the zone with this name.
    rule: Option<String>,
    /// Only those of objects with this label, in any case.
    label: Option<String>,
    /// Only those of tracks whose latest attributes are these: `helmet:bare,colour:red,colour:blue`.
    #[serde(default)]
    #[schemars(with = "String")]
    attributes: AttributeFilter,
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
    /// With `fleet`, the other nodes' counts are added.
    #[serde(default)]
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
}

#[derive(Serialize, JsonSchema)]
pub struct Counts {
    /// By stream, time, rule and label.
    counts: Vec<CountRow>,
    /// With `scope=fleet`, the nodes whose counts are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Option<Vec<Missing>>,
}

impl Choice {
    fn to_query(&self) -> Result<CountQuery, ApiError> {
        let name = |text| given(text).map(str::to_owned);
        let timezone = parse_timezone(&self.timezone)?;
        let since = parse_time("since", &self.since, &timezone)?;
        let until = parse_time("until", &self.until, &timezone)?;
        if since
            .zip(until)
            .is_some_and(|(since, until)| since >= until)
        {
            return Err(ApiError::bad_request(
                "since: expected a time before `until`",
            ));
        }
        let until = until.unwrap_or_else(Timestamp::now);
        let (_, end) = Interval::Hour.around(until.as_millisecond() - 1, &timezone);
        let day_before = end - SignedDuration::from_hours(24).as_millis() as i64;
        Ok(CountQuery {
            stream: name(&self.stream),
            rule: name(&self.rule),
            label: name(&self.label),
            attributes: self.attributes.clone(),
            by: self.by.unwrap_or_default(),
            since: since
                .unwrap_or(Timestamp::from_millisecond(day_before).unwrap_or(Timestamp::MIN)),
            until,
            timezone,
        })
    }
}

fn too_many_rows() -> ApiError {
    ApiError::bad_request(format!(
        "that is over {} rows; ask for one stream, a shorter range or a longer interval",
        CountQuery::MAX_ROWS
    ))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SumCounts {
    choice: Choice,
    /// By node.
    exclusions: BTreeMap<String, Exclusions>,
}

impl Question for SumCounts {
    const NAME: &'static str = "counts";
    /// Longer than the store's own timeout.
    const TIMEOUT: Duration = Duration::from_secs(35);
    /// `None` if there are too many rows.
    type Answer = Option<CountSums>;

    async fn answer(mut self, api: Arc<Api>) -> Result<Self::Answer, ApiError> {
        let own = api.peers.node.as_ref();
        let exclusions = own.and_then(|node| self.exclusions.remove(node));
        let query = self.choice.to_query()?;
        let sums = api
            .deps
            .store
            .count_sums(query, exclusions.unwrap_or_default());
        sums.await.map_err(ApiError::internal)
    }
}

/// Each node's sums, in which nothing counts twice.
async fn collect(
    api: &Arc<Api>,
    choice: Choice,
    query: &CountQuery,
) -> Result<Answers<Option<CountSums>>, ApiError> {
    let scope = choice.scope;
    let mut question = SumCounts {
        // The nodes' clocks must not give them different ranges.
        choice: Choice {
            since: Some(query.since.to_string()),
            until: (query.since < query.until).then(|| query.until.to_string()),
            ..choice
        },
        exclusions: BTreeMap::new(),
    };
    let (start, _) = query
        .by
        .around(query.since.as_millisecond(), &query.timezone);
    let since = Timestamp::from_millisecond(start).unwrap_or(Timestamp::MIN);
    let found = peers::ask_all(api, scope, since, question.clone()).await?;
    // In the order of their names, so that every node chooses the same duplicates.
    let by_node = found.answers.iter();
    let by_node = by_node.filter_map(|(node, sums)| node.clone().zip(sums.as_ref()));
    let (nodes, sums): (Vec<_>, Vec<_>) = BTreeMap::from_iter(by_node).into_iter().unzip();
    question.exclusions = nodes
        .into_iter()
        .zip(CountSums::duplicates(&sums))
        .collect();
    if question.exclusions.values().all(Exclusions::is_empty) {
        return Ok(found);
    }
    drop(found);
    peers::ask_all(api, scope, since, question).await
}

pub async fn list(
    State(api): ApiState,
    Query(choice): Query<Choice>,
) -> Result<Response, ApiError> {
    let (is_csv, query) = (choice.format == Some(Format::Csv), choice.to_query()?);
    let Answers { answers, missing } = collect(&api, choice, &query).await?;
    // A large answer takes many milliseconds to add up and to write out.
    let response = tokio::task::spawn_blocking(move || {
        let mut total = CountSums::default();
        for (_, sums) in answers {
            total.add(sums.ok_or_else(too_many_rows)?);
        }
        let counts = query.rows(total).ok_or_else(too_many_rows)?;
        if !is_csv {
            return Ok(Json(Counts { counts, missing }).into_response());
        }
        let headers = [
            (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
            (
                header::CONTENT_DISPOSITION,
                "attachment; filename=\"counts.csv\"",
            ),
        ];
        let missing = missing.filter(|_| api.peers.node.is_some());
        Ok((headers, csv(&counts, missing.as_deref())).into_response())
    });
    response.await.map_err(ApiError::internal)?
}

/// A saved file has no place but its rows for the `missing` nodes of a fleet, so each row names them.
fn csv(rows: &[CountRow], missing: Option<&[Missing]>) -> String {
    let number = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
    let mut csv = COLUMNS.join(",");
    let mut row_end = "\r\n".to_owned();
    if let Some(missing) = missing {
        let names = missing.iter().map(|one| one.node.as_deref().unwrap_or("?"));
        row_end = format!(",{}\r\n", text_cell(&Vec::from_iter(names).join(" ")));
        csv.push_str(",missing_nodes");
    }
    csv.push_str("\r\n");
    if rows.is_empty() && missing.is_some_and(|missing| !missing.is_empty()) {
        csv.push_str(&",".repeat(COLUMNS.len() - 1));
        csv.push_str(&row_end);
    }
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
        csv.push_str(&row_end);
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
