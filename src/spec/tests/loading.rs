//! How the main file, conf.d and the defaults become one config.

use super::*;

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
