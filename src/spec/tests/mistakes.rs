//! The messages for mistakes, and for input past a limit.

use super::*;

#[test]
fn a_mistake_gets_its_line_and_its_likely_fix() {
    for (text, expected) in [
        (
            "[stream.gate]",
            "1: unknown key `stream`; did you mean `streams`?",
        ),
        (
            "[streams.a]\nulr = 'x'",
            "2: streams.a: unknown key `ulr`; did you mean `url`?",
        ),
        ("\n[streams.a]", "2: streams.a: `url` is missing"),
        (
            "[streams]\nurl = 'x'",
            "2: streams.url: expected under a heading such as [streams.NAME]",
        ),
        (
            "[[streams]]",
            "1: streams: expected a table, found a list; use single [brackets]",
        ),
        (
            "[streams.'a/b']",
            "1: streams.a/b: a name may hold only letters, digits, `-` and `_`",
        ),
        (
            "[defaults]\npriority = '2'",
            "2: defaults.priority: expected a whole number, found text in quotes",
        ),
        (
            "[defaults]\npriority = 0",
            "2: defaults.priority: expected from 1 to 100, found 0",
        ),
        (
            "[defaults]\ndetectors = 'motion'",
            "2: defaults.detectors: expected a list in [brackets], found text in quotes",
        ),
        (
            "[defaults]\ndetectors = ['motoin']",
            "2: defaults.detectors: unknown detector `motoin`; did you mean `motion`?",
        ),
        (
            "[defaults]\ntransport = 'TCP'",
            "2: defaults.transport: unknown choice `TCP`; did you mean `tcp`?",
        ),
        (
            "[defaults.lines.a]\n\npionts = []",
            "3: defaults.lines.a: unknown key `pionts`; did you mean `points`?",
        ),
        (
            "[defaults.lines]\npoints = [[0, 0], [1, 1]]",
            "2: defaults.lines.points: expected under a heading such as [defaults.lines.NAME]",
        ),
        (
            "[[defaults.zones]]",
            "1: defaults.zones: expected a table, found a list; use single [brackets]",
        ),
        (
            "[defaults]\ndetectors = [\n'motion',\n1]",
            "4: defaults.detectors: expected text in quotes, found a whole number",
        ),
        (
            "[defaults]\nmatrix = 'rgb'",
            "2: defaults.matrix: unknown choice `rgb`; expected one of `bt601`, `bt709`, `bt2020`",
        ),
        (
            "[sinks.a]\nknid = 'jsonl'",
            "2: sinks.a: unknown key `knid`; did you mean `kind`?",
        ),
        ("[sinks.a]\nkind = 'jsonl'", "1: sinks.a: `path` is missing"),
        ("[fleet]", "1: fleet: `url` is missing"),
        (
            "[compute]\ndeadline = 1",
            "2: compute: unknown key `deadline`; did you mean `deadline_seconds`?",
        ),
        (
            "[compute]\ndeadline_seconds = nan",
            "2: compute.deadline_seconds: expected from 0.1 to 3600, found NaN",
        ),
        (
            "[detectors.a]\nkind = 'yolo'",
            "2: detectors.a.kind: unknown choice `yolo`; expected one of `onnx`, `cascade`, `motion`",
        ),
    ] {
        assert_eq!(error_of(text), format!("main.toml:{expected}"));
    }
}

#[test]
fn a_mistake_that_needs_more_words_names_its_cause() {
    for (text, line, cause) in [
        (
            "[detectors.a]\nkind = 'onnx'\nmodel = 'modle.onnx'",
            3,
            "did you mean `model.onnx`?",
        ),
        (
            "[server]\nlisten = '0.0.0.0:9750'",
            2,
            "not a loopback address",
        ),
        (
            "[server]\nlisten = '[::]:9750'",
            2,
            "not a loopback address",
        ),
        ("[server]\nlisten = “127.0.0.1:9750”", 2, "curly quotes"),
        ("[defaults]\npassword = \"a\\z\"", 2, "'single quotes'"),
        (
            "[defaults]\npassword = 'a'\npassword_file = 'b'",
            3,
            "not both",
        ),
        ("[defaults]\npassword_file = 'model.onnx'", 2, "is empty"),
        (
            "[defaults.zones.a]\npoints = [[0, 0], [640, 0], [0, 1]]",
            2,
            "fractions of the picture",
        ),
        (
            "[sinks.a]\nkind = 'jsonl'\npath = 'x'\nmax_fps = 0",
            4,
            "`types` can leave frames out",
        ),
        (
            "[sinks]\na = {kind='jsonl', path='x'}\nb = {kind='jsonl', path='x'}",
            3,
            "`a` already writes",
        ),
        (
            "[sinks.a]\nkind = 'mqtt'\nurl = 'mqtt://h'\nprefix = 'a/#'",
            4,
            "with `/` between",
        ),
        (
            "[sinks.a]\nkind = 'mqtt'\nurl = 'mqtt://h'\npassword = 'p'",
            1,
            "only with a `username`",
        ),
        (
            "[sinks.a]\nkind = 'nats'\nurl = 'nats://h'\nca_file = 'model.onnx'",
            4,
            "not ask for TLS",
        ),
        (
            "[sinks.a]\nkind = 'nats'\nurl = 'tls://h'\nca_file = 'model.onnx'",
            4,
            "no certificate",
        ),
    ] {
        let error = error_of(text);
        let is_placed = error.starts_with(&format!("main.toml:{line}: "));
        assert!(is_placed && error.contains(cause), "{error}");
    }
}

#[test]
fn a_bad_rule_is_refused_with_its_cause() {
    let error = error_of("[defaults.lines.a]\npoints = [[0.5, 0], [0.5, 0]]");
    assert!(error.contains("at least 2"), "{error}");
    for (text, cause) in [
        ("points = [[0, 0], [1, 1]]", "at least 3"),
        ("points = [[0, 0], [0.5, 0.5], [1, 1]]", "one straight line"),
        (
            "points = [[0, 0], [640, 0], [0, 1]]",
            "[640, 0] is outside 0..1",
        ),
        ("points = [[0, 0], [nan, 0], [0, 1]]", "outside 0..1"),
        ("points = [[0, 0, 1], [1, 0], [0, 1]]", "two numbers"),
        (
            "points = [[0, 0], [1, 0], [0, 1]]\ndwell_seconds = -1",
            "0 seconds or more",
        ),
    ] {
        let error = error_of(&format!("[defaults.zones.a]\n{text}"));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn no_error_repeats_a_password() {
    for line in [
        "password = 7355608",
        "password = x7355608",
        "password = '7355608",
        "password = ['7355608']",
        "pasword = '7355608'",
        "password = '7355608'\npassword = '7355608'",
        "priority = 'rtsp://u:7355608@camera.example'",
        "transport = 'rtsp://u:7355608@camera.example'",
        "[streams.b]\nurl = 'ftp://u:7355608@camera.example'",
        "[sinks.a]\nkind = 'mqtt'\nurl = 'http://u:7355608@broker.example'",
        "[sinks.a]\nkind = 'webhook'\nurl = 'http://hooks.example'\nsecret = 7355608",
        "[streams]\nb = 'rtsp://u:7355608@camera.example'",
        "[streams.'rtsp://u:7355608@camera.example']",
    ] {
        let error = error_of(&format!("{GATE}{line}"));
        assert!(!error.contains("7355608"), "{error}");
    }
}

#[test]
fn each_limit_is_the_last_that_is_accepted() {
    type Writer = fn(usize) -> String;
    fn many(count: usize, one: Writer) -> String {
        (0..count).map(one).collect()
    }
    let cases: [(usize, Writer); 6] = [
        (limits::STREAMS, |n| {
            many(n, |i| format!("streams.s{i}.url = 'x'\n"))
        }),
        (limits::DETECTORS, |n| {
            many(n, |i| format!("detectors.d{i}.kind = 'motion'\n"))
        }),
        (limits::SINKS, |n| {
            many(n, |i| {
                format!("sinks.s{i} = {{kind='jsonl', path='{i}'}}\n")
            })
        }),
        (limits::RULES, |n| {
            many(n, |i| {
                format!("defaults.lines.l{i}.points = [[0,0],[1,1]]\n")
            })
        }),
        (limits::POINTS, |n| {
            let points = many(n, |i| format!("[0, {}],", i % 2));
            format!("defaults.lines.a.points = [{points}]")
        }),
        (limits::NAME, |n| {
            format!("streams.{}.url = 'x'", "a".repeat(n))
        }),
    ];
    for (limit, write) in cases {
        load(&folder(&[("main.toml", &write(limit))])).unwrap();
        assert!(error_of(&write(limit + 1)).contains(&format!(" {limit}")));
        assert!(MANUAL.contains(&format!("| {limit} |")), "{limit}");
    }
    let half = "#".repeat(limits::BYTES as usize / 2 + 1);
    let large = load(&folder(&[("main.toml", &half), ("conf.d/b.toml", &half)]));
    assert!(large.unwrap_err().contains("limit of 16"));
}
