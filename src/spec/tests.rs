use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::analysis::settings::{FlowEngine, MotionSettings};
use crate::engine::EngineSettings;
use crate::ingest::{Source, Transport};
use crate::ops::hardware_flow::Grid;
use crate::secret::Secret;

pub(super) const SAMPLE: &str = include_str!("../../config/sightd.toml");
const MANUAL: &str = include_str!("../../docs/reference/configuration.md");
const GATE: &str = "[streams.gate]\nurl = 'rtsp://camera.example/main'\n";

pub(super) fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("conf.d")).unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

/// Loads `main.toml`. An error names files from the folder on.
pub(super) fn load(folder: &TempDir) -> Result<Config, String> {
    let prefix = format!("{}/", folder.path().display());
    Config::load(&folder.path().join("main.toml"), SecretFiles::Read)
        .map_err(|error| error.to_string().replace(&prefix, ""))
}

#[track_caller]
fn error_of(text: &str) -> String {
    load(&folder(&[("main.toml", text), ("model.onnx", "")])).expect_err(text)
}

fn password(config: &Config, stream: &str) -> Option<String> {
    let password = config.streams[stream].source.password.as_ref();
    password.map(Secret::expose).map(str::to_owned)
}

/// The sample, with the `#` removed from each example.
pub(super) fn sample_with_examples() -> String {
    let is_example = |rest: &&str| rest.starts_with(|c: char| c != ' ');
    let lines = SAMPLE.lines().map(|line| {
        let example = line.strip_prefix('#').filter(is_example);
        format!("{}\n", example.unwrap_or(line))
    });
    lines.collect()
}

/// A folder with `main` as its config, and with the files that the sample names.
pub(super) fn folder_with_named_files(main: &str) -> TempDir {
    folder(&[
        ("main.toml", main),
        ("yolox_nano.onnx", ""),
        ("haarcascade_frontalface_default.xml", ""),
        ("cameras.password", "tulip\n"),
        ("api.token", "crocus\n"),
        ("admin.token", "aster\n"),
        ("broker.password", "rose\n"),
        ("webhook.secret", "iris\n"),
    ])
}

#[test]
fn the_sample_loads_as_it_is_and_with_every_example_in_use() {
    let config = load(&folder(&[("main.toml", SAMPLE)])).unwrap();
    assert_eq!(config.server, ServerSettings::default());
    assert_eq!(config.streams["gate"].rules.lines.len(), 1);

    let config = load(&folder_with_named_files(&sample_with_examples())).unwrap();
    let detectors = Vec::from_iter(config.detectors.keys());
    assert_eq!(detectors, ["detect@gate", "faces", "motion", "people"]);
    assert_eq!(password(&config, "gate").unwrap(), "tulip");
    let lawn = &config.streams["gate"].rules.zones["lawn"];
    assert_eq!(lawn.dwell, Duration::from_secs(30));
}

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
fn commas_separate_nats_servers_but_not_a_password() {
    for (url, hosts, password) in [
        ("['nats://a', 'nats://b']", "ab", None),
        ("'nats://a, nats://b'", "ab", None),
        ("'nats://u:p@a,nats://u:p@b'", "ab", Some("p")),
        ("'nats://u:p,q@a'", "a", Some("p,q")),
    ] {
        let text = format!("[fleet]\nnode = 'n'\nurl = {url}");
        let fleet = load(&folder(&[("main.toml", &text)])).unwrap().fleet;
        let servers = fleet.unwrap().servers;
        let expected = hosts.chars().map(|host| format!("nats://{host}:4222"));
        assert!(servers.iter().map(ToString::to_string).eq(expected));
        let found = servers.last().unwrap().password.as_ref();
        assert_eq!(found.map(Secret::expose), password);
    }
}

#[test]
fn conf_d_adds_streams_which_inherit_the_defaults() {
    let main = "[defaults]\ntransport = 'udp'\npassword_file = 'shared'\n\
                lines.door.points = [[0, 0], [1, 1]]";
    let yard = "[streams.yard]\nurl = 'yard.mp4'\ntransport = 'tcp'\npassword = 'own'\n\
                lines.hatch.points = [[0, 1], [1, 0]]\n\
                [streams.shed]\nurl = 'rtsp://u:in-url@camera.example'";
    let folder = folder(&[
        ("main.toml", main),
        ("shared", "tulip"),
        ("conf.d/gate.toml", GATE),
        ("conf.d/yard.toml", yard),
        ("conf.d/.gate.toml", "?"),
        ("conf.d/gate.toml.bak", "?"),
    ]);
    let config = load(&folder).unwrap();
    let (gate, yard) = (&config.streams["gate"], &config.streams["yard"]);
    assert_eq!(gate.source.transport, Transport::Udp);
    assert_eq!(yard.source.transport, Transport::Tcp);
    assert_eq!((gate.rules.lines.len(), yard.rules.lines.len()), (1, 2));
    let video = folder.path().join("conf.d/yard.mp4");
    assert_eq!(yard.source.source, Source::File(video));
    let secret_files = ["gate", "yard", "shed"].map(|name| password(&config, name));
    assert_eq!(
        secret_files,
        [Some("tulip".into()), Some("own".into()), None]
    );
}

#[test]
fn a_stream_merges_with_the_defaults_key_by_key_and_each_keeps_its_folder() {
    let main = "[defaults]\nusername = 'viewer'\nkernel = 'stage.cu'\n\
                flow = {engine = 'hardware', grid = 2}\n\
                zones.lawn = {points = [[0, 0], [1, 0], [1, 1]], dwell_seconds = 3}";
    let yard = "[streams.yard]\nurl = 'rtsp://own@camera.example'\nflow.grid = 1\n\
                zones.lawn.clip = true";
    let folder = folder(&[
        ("main.toml", main),
        ("stage.cu", "// shared"),
        ("conf.d/yard.toml", yard),
    ]);
    let yard = &load(&folder).unwrap().streams["yard"];
    assert_eq!(yard.source.username, None);
    assert_eq!(yard.analysis.kernel.as_ref().unwrap().text, "// shared");
    let (flow, lawn) = (yard.analysis.flow, &yard.rules.zones["lawn"]);
    assert_eq!((flow.engine, flow.grid), (FlowEngine::Hardware, Grid::One));
    assert_eq!((lawn.clip, lawn.dwell), (true, Duration::from_secs(3)));
    assert_eq!(lawn.points.points().len(), 3);
}

#[test]
fn a_table_that_lost_a_key_is_not_used() {
    let main = "[fleet]\nurl = 'nats://broker.example'\npasword = 'x'\n\
                [detectors.motion]\nkind = 'motion'\nthreshold = 'low'\n\
                [streams.a]\nurl = 'a.mp4'\nflow.gird = 1\n[streams.b]\nurl = 'b.mp4'";
    let folder = folder(&[("main.toml", main)]);
    let path = folder.path().join("main.toml");
    let (files, errors) = FileConfig::load_leniently(&path, SecretFiles::Read);
    let config = files.config();
    assert_eq!(errors.iter().count(), 3);
    assert!(config.fleet.is_none() && config.detectors.is_empty());
    let is_down = |name: &str| config.streams[name].source.config_error.is_some();
    assert_eq!((is_down("a"), is_down("b")), (true, false));
}

#[test]
fn a_mask_under_a_misspelt_stream_stops_the_start() {
    let mask = "[streams.gtae.masks.window]\npoints = [[0, 0], [1, 0], [1, 1]]";
    let folder = folder(&[("main.toml", &format!("{GATE}{mask}"))]);
    let (_, errors) =
        FileConfig::load_leniently(&folder.path().join("main.toml"), SecretFiles::Read);
    let fatal = errors.fatal().unwrap().to_string();
    assert!(fatal.contains("belong to no camera"), "{fatal}");
}

#[test]
fn a_mistake_in_conf_d_names_that_file() {
    let error_of =
        |text| load(&folder(&[("main.toml", GATE), ("conf.d/b.toml", text)])).unwrap_err();
    assert_eq!(
        error_of("\n[streams.gate]"),
        "conf.d/b.toml:2: `streams.gate` is already in main.toml:1"
    );
    let short = error_of("[streams.b]\nurl = 'b.mp4'\n[streams.b.lines.a]\npoints = [[0, 0]]");
    assert!(short.starts_with("conf.d/b.toml:4: "), "{short}");
    assert!(error_of("[streams.b").starts_with("conf.d/b.toml:1: "));
}

#[test]
fn files_saved_on_windows_mean_the_same() {
    let main = format!("{SAMPLE}\n[streams.b]\nurl = 'b.mp4'\npassword_file = 'password'\n");
    let folder = folder(&[("main.toml", &main), ("password", " tu lip \n")]);
    let clean = load(&folder).unwrap();
    for name in ["main.toml", "password"] {
        let path = folder.path().join(name);
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::write(path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    let saved = load(&folder).unwrap();
    assert_eq!(password(&saved, "b").unwrap(), " tu lip ");
    assert_eq!((saved.streams, saved.sinks), (clean.streams, clean.sinks));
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

/// A key that resembles no other is answered with all the keys of its table.
#[test]
fn the_manual_has_every_key() {
    for table in [
        "",
        "[server]",
        "[storage]",
        "[compute]",
        "[search]",
        "[detectors.a]\nkind = 'motion'",
        "[detectors.a]\nkind = 'cascade'\nmodel = 'model.onnx'",
        "[detectors.a]\nkind = 'onnx'\nmodel = 'model.onnx'",
        "[classifiers.a]\nmodel = 'model.onnx'",
        GATE,
        "[fleet]\nurl = 'nats://broker.example'",
        "[defaults.flow]",
        "[defaults.ground]",
        "[alerts.a]",
        "[alerts.a.schedule]",
        "[defaults.lines.a]",
        "[defaults.zones.a]",
        "[defaults.ignore.a]",
        "[defaults.masks.a]",
        "[sinks.a]\nkind = 'jsonl'\npath = 'x'",
        "[sinks.a]\nkind = 'mqtt'\nurl = 'mqtt://broker.example'",
        "[sinks.a]\nkind = 'nats'\nurl = 'nats://broker.example'",
        "[sinks.a]\nkind = 'webhook'\nurl = 'https://hooks.example'",
    ] {
        let error = error_of(&format!("{table}\nqqqqqqqq = 1"));
        let (_, keys) = error.split_once("expected one of").expect(&error);
        for key in keys.split('`').skip(1).step_by(2) {
            let forms = [format!("`{key}`"), format!("`[{key}")];
            assert!(forms.iter().any(|form| MANUAL.contains(form)), "{key}");
        }
    }
}

#[test]
fn the_manual_states_the_defaults() {
    let motion = MotionSettings::default();
    let stream = StreamConfig::new(Source::File(Default::default()));
    let timeouts = stream.source.timeouts;
    let StorageSettings {
        events, evidence, ..
    } = StorageSettings::default();
    let search = Config::default().search.retention;
    for (key, default) in [
        ("threshold", motion.threshold),
        ("min_area", motion.min_area),
        ("clip_before_seconds", stream.clip.before.as_secs_f32()),
        ("clip_after_seconds", stream.clip.after.as_secs_f32()),
        ("events_days", events.age.as_secs_f32() / 86400.0),
        ("events_megabytes", events.bytes as f32 / 1e6),
        ("evidence_days", evidence.age.as_secs_f32() / 86400.0),
        ("evidence_megabytes", evidence.bytes as f32 / 1e6),
        ("days", search.age.as_secs_f32() / 86400.0),
        ("megabytes", search.bytes as f32 / 1e6),
        ("hold_seconds", motion.hold.as_secs_f32()),
        ("priority", stream.analysis.priority as f32),
        ("packet_timeout_seconds", timeouts.packets.as_secs_f32()),
        ("picture_timeout_seconds", timeouts.picture.as_secs_f32()),
        (
            "deadline_seconds",
            EngineSettings::default().deadline.as_secs_f32(),
        ),
    ] {
        let row = format!("| `{key}` | {default} |");
        assert!(
            MANUAL.contains(&row),
            "docs/reference/configuration.md lacks {row}"
        );
    }
}
