use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::messages::{assert_consistent, count_frames, parse, select};
use crate::support::{clip, fails, sightd, succeeds};

const FRAMES: usize = 100;

/// A folder that holds `ball.mkv`.
fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    clip::write_ball(
        &folder.path().join("ball.mkv"),
        (160, 120),
        10,
        FRAMES as u32,
    );
    folder
}

fn analyze(folder: &Path, arguments: &str) -> Command {
    let mut command = sightd();
    command
        .current_dir(folder)
        .args(["analyze", "--backend", "cpu"]);
    command.args(arguments.split(' '));
    command
}

#[test]
fn gives_every_frame_and_the_same_bytes_on_every_run() {
    let folder = folder();
    let printed = succeeds(&mut analyze(folder.path(), "ball.mkv"));
    assert_eq!(
        succeeds(&mut analyze(folder.path(), "ball.mkv --out out")),
        ""
    );
    assert!(printed == std::fs::read_to_string(folder.path().join("out")).unwrap());

    let messages = parse(&printed);
    assert_consistent(&messages);
    assert_eq!(count_frames(&messages, "ball"), FRAMES);
    let frames = select(&messages, "ball", "frame");
    assert_eq!(frames[15]["time"], "1970-01-01T00:00:01.500Z");

    let objects = frames.iter().enumerate().flat_map(|(index, frame)| {
        let objects = frame["objects"].as_array().unwrap().iter();
        objects.map(move |object| format!("{},{},", index + 1, object["track"]))
    });
    let objects: Vec<_> = objects.collect();
    let mot = succeeds(&mut analyze(folder.path(), "ball.mkv --format mot"));
    assert!(objects.len() > FRAMES / 2 && objects.len() == mot.lines().count());
    assert!(
        mot.lines()
            .zip(&objects)
            .all(|(line, start)| line.starts_with(start))
    );
}

#[test]
fn takes_all_but_the_url_from_a_stream_and_touches_no_sink() {
    let folder = folder();
    let config = "server.state_dir = 'state'\nsinks.log = {kind = 'jsonl', path = 'log'}\n\
                  streams.yard.url = 'other.mp4'\n\
                  [streams.gate]\nurl = 'other.mp4'\npassword_file = 'unreadable'\n\
                  lines.middle.points = [[0.75, 0], [0.75, 1]]";
    std::fs::write(folder.path().join("c.toml"), config).unwrap();
    let printed = succeeds(&mut analyze(
        folder.path(),
        "ball.mkv --config c.toml --stream gate",
    ));
    assert!(!select(&parse(&printed), "gate", "line_crossed").is_empty());
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);

    let error = fails(&mut analyze(
        folder.path(),
        "ball.mkv --config c.toml --stream gat",
    ));
    assert_eq!(error, "error: unknown stream `gat`; did you mean `gate`?\n");
    assert!(fails(&mut analyze(folder.path(), "ball.mkv --config c.toml")).contains("--stream"));
}

#[test]
fn annotates_a_video_of_as_many_frames() {
    let folder = folder();
    succeeds(&mut analyze(
        folder.path(),
        "ball.mkv --annotate marked.mp4",
    ));
    let again = succeeds(&mut analyze(folder.path(), "marked.mp4"));
    assert_eq!(count_frames(&parse(&again), "marked"), FRAMES);
}

#[test]
fn a_bad_file_gets_one_line_and_damages_no_output() {
    let folder = TempDir::new().unwrap();
    for (name, text) in [
        ("empty.mp4", ""),
        ("text.mp4", "no video"),
        ("out", "earlier"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    for name in ["missing.mp4", "empty.mp4", "text.mp4", "."] {
        let error = fails(&mut analyze(folder.path(), &format!("{name} --out out")));
        assert!(error.starts_with(&format!("error: {name} ")), "{error}");
        assert_eq!(error.lines().count(), 1, "{error}");
    }
    assert!(fails(&mut analyze(folder.path(), "out --annotate ./out")).contains("overwritten"));
    assert_eq!(
        std::fs::read(folder.path().join("out")).unwrap(),
        b"earlier"
    );
}

#[test]
fn keeps_the_frames_before_a_cut() {
    let folder = folder();
    let whole = std::fs::read(folder.path().join("ball.mkv")).unwrap();
    std::fs::write(folder.path().join("cut.mkv"), &whole[..whole.len() / 2]).unwrap();
    let error = fails(&mut analyze(folder.path(), "cut.mkv --out out"));
    assert!(
        error.contains("cut short") && error.lines().count() == 1,
        "{error}"
    );
    let messages = parse(&std::fs::read_to_string(folder.path().join("out")).unwrap());
    assert_consistent(&messages);
    assert!((FRAMES / 4..FRAMES).contains(&count_frames(&messages, "cut")));
}

#[test]
fn a_reader_that_leaves_is_no_error() {
    let folder = folder();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = analyze(folder.path(), "ball.mkv");
    let output = command
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}
