//! The parameters `since`, `until` and `timezone`, which several routes share.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::ApiError;

/// An empty parameter, as a form sends it, is the same as none.
pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// UTC by default.
pub fn parse_timezone(name: &Option<String>) -> Result<TimeZone, ApiError> {
    given(name)
        .map_or(Ok(TimeZone::UTC), TimeZone::get)
        .map_err(|_| ApiError::bad_request("timezone: expected a name such as Europe/Berlin"))
}

/// Reads the parameter `key`: RFC 3339, or a time in `timezone`, or the start of a date there.
pub fn parse_time(
    key: &str,
    text: &Option<String>,
    timezone: &TimeZone,
) -> Result<Option<Timestamp>, ApiError> {
    let Some(text) = given(text) else {
        return Ok(None);
    };
    let local = || timezone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let problem = "expected a time such as 2026-05-04T09:00:00Z, or a date; `+` is %2B";
    let time = text.parse().ok().or_else(local).map(Some);
    time.ok_or_else(|| ApiError::bad_request(format!("{key}: {problem}")))
}
