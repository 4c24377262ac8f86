//! Reads messages, and checks what docs/reference/messages.md promises of their order.

use std::collections::HashSet;

use serde_json::Value;

/// Parses the complete lines of `text`. A line that is still being written is left out.
pub fn parse(text: &str) -> Vec<Value> {
    let lines = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    lines
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

pub fn select<'a>(messages: &'a [Value], stream: &str, kind: &str) -> Vec<&'a Value> {
    let is_wanted = |message: &&Value| message["stream"] == stream && message["type"] == kind;
    messages.iter().filter(is_wanted).collect()
}

/// Checks all the messages of a run that has ended.
#[track_caller]
pub fn assert_consistent(messages: &[Value]) {
    let (mut ids, mut started) = (HashSet::new(), HashSet::new());
    let (mut tracks, mut stays) = (HashSet::new(), HashSet::new());
    for message in messages {
        let track = (&message["stream"], &message["track"]);
        let holds = match message["type"].as_str().unwrap() {
            "frame" => {
                let objects = message["objects"].as_array().unwrap();
                objects
                    .iter()
                    .all(|object| tracks.contains(&(track.0, &object["track"])))
            }
            "track_started" => started.insert(track) && tracks.insert(track),
            "track_ended" => tracks.remove(&track),
            "zone_entered" => tracks.contains(&track) && stays.insert((track, &message["zone"])),
            "zone_left" => tracks.contains(&track) && stays.remove(&(track, &message["zone"])),
            "track_updated" | "line_crossed" | "zone_dwell" => tracks.contains(&track),
            "stream_down" => !tracks.iter().any(|(stream, _)| *stream == track.0),
            _ => true,
        };
        assert!(holds, "out of place: {message}");
        let is_unique = message["id"].as_str().is_some_and(|id| ids.insert(id));
        assert!(is_unique || message["type"] == "frame", "its id: {message}");
    }
    assert!(tracks.is_empty(), "never ended: {tracks:?}");
    assert!(stays.is_empty(), "never left: {stays:?}");
}

/// Checks that the stream's frames count from 0 without a gap, and returns how many there are.
#[track_caller]
pub fn count_frames(messages: &[Value], stream: &str) -> usize {
    let frames = select(messages, stream, "frame");
    for (index, frame) in frames.iter().enumerate() {
        assert_eq!(frame["frame"], index);
    }
    frames.len()
}
