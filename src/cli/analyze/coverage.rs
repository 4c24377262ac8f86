//! Describes which parts of a damaged video gave no frames.

use std::time::Duration;

const MAX_LISTED: usize = 5;

/// `times` are those of the analysed frames, and `length` is the duration that the file declares.
pub fn describe(times: &[Duration], length: Option<Duration>) -> String {
    let steps = || times.windows(2).map(|pair| (pair[0], pair[1]));
    let mut intervals: Vec<_> = steps().map(|(from, to)| to - from).collect();
    intervals.sort_unstable();
    let median = intervals.get(intervals.len() / 2).copied();
    let interval = median.unwrap_or_default();
    let last = times.last().copied().unwrap_or_default();

    let gaps: Vec<_> = steps()
        .chain(length.map(|length| (last, length)))
        .filter(|&(from, to)| to > from + interval * 3 / 2)
        .map(|(from, to)| format!("from {} to {}", seconds(from + interval), seconds(to)))
        .collect();
    let mut text = format!("analysed {} frames, up to {}", times.len(), seconds(last));
    if !gaps.is_empty() {
        let listed = &gaps[..gaps.len().min(MAX_LISTED)];
        text += &format!("; frames are missing {}", listed.join(", "));
    }
    if gaps.len() > MAX_LISTED {
        text += &format!(", and in {} more places", gaps.len() - MAX_LISTED);
    }
    text
}

fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f64())
}
