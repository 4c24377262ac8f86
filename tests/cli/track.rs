use std::process::Command;

use crate::support::{fails, sightd, succeeds};

fn tracked(text: &str, run: fn(&mut Command) -> String) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    run(sightd().arg("track").arg(file.path()).args(["--fps", "10"]))
}

/// Two people who walk through each other, in the file's order or backward.
fn crossing() -> Vec<String> {
    let lines = |frame: u32| {
        [100 + 5 * frame, 300 - 5 * frame].map(|x| format!("{frame},-1,{x},50,40,100,0.9"))
    };
    (1..=40).flat_map(lines).collect()
}

#[test]
fn ids_survive_a_crossing() {
    let output = tracked(&crossing().join("\n"), succeeds);
    let row = |line: &str| {
        line.split(',')
            .map(|field| field.parse::<f32>().unwrap().round() as i32)
            .collect()
    };
    let rows: Vec<Vec<i32>> = output.lines().map(row).collect();
    assert_eq!(rows.len(), 80);
    assert_eq!(rows[0], [1, 1, 105, 50, 40, 100, 1, -1, -1, -1]);
    assert_eq!(
        [&rows[78][..3], &rows[79][..3]],
        [[40, 1, 300], [40, 2, 100]]
    );
}

#[test]
fn a_file_from_a_spreadsheet_gives_the_same_tracks() {
    let mut lines = crossing();
    let clean = tracked(&lines.join("\n"), succeeds);
    lines.rotate_left(20);
    let saved = format!(
        "\u{feff}Frame,id,x,y,w,h,score\r\n{}\r\n\r\n",
        lines.join("\r\n").replace(',', ", ")
    );
    assert_eq!(tracked(&saved, succeeds), clean);
}

#[test]
fn a_long_gap_costs_no_time() {
    let output = tracked("1,-1,0,0,9,9,1\n3000000000,-1,0,0,9,9,1", succeeds);
    assert!(
        output.lines().nth(1).unwrap().starts_with("3000000000,2,"),
        "{output}"
    );
}

#[test]
fn a_bad_line_is_named() {
    for (line, cause) in [
        ("2;-1;0;0;9;9;1", "is not a number"),
        ("2,-1,0,0,9", "found 5 values"),
        ("2,-1,nan,0,9,9,1", "nan is not a number"),
        ("2.5,-1,0,0,9,9,1", "not the number of a frame"),
    ] {
        let error = tracked(&format!("1,-1,0,0,9,9,1\n{line}"), fails);
        assert!(error.contains("line 2") && error.contains(cause), "{error}");
    }
}
