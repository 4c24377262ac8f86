//! A config that is written back and read again means the same, and leaks no password otherwise.

use fastrand::Rng;

use super::errors::ConfigErrors;
use super::tests::{SAMPLE, folder_with_named_files, load, sample_with_examples};
use super::*;

const CANARY: &str = "zq7canary";

/// Lines of a table. A random config has one line of each group, or none if the group is optional.
type Groups = &'static [&'static [&'static str]];

const PASSWORDS: &[&str] = &[
    "password = 'zq7canary'",
    r#"password = " \"zq7canary\" \\ ''' é#\n""#,
    "password_file = 'cameras.password'",
];
const TYPES: &[&str] = &["types = ['zone_left', 'frame']", "types = ['stream_up']"];
const NATS_URLS: &[&str] = &[
    "url = 'nats://u:zq7canary@a.example,nats://u:zq7canary@b.example'",
    "url = ['tls://zq7canary@a.example', 'tls://zq7canary@b.example']",
];
const STREAM: Groups = &[
    &["detectors = []", "detectors = ['net', 'motion']"],
    &[
        "detect = ['car']",
        "detect = ['car']\nmodel = 'detr'\nthreshold = 0.5\nthresholds.car = 0.25",
    ],
    &["username = 'viewer'"],
    PASSWORDS,
    &["auth = 'digest'", "auth = 'auto'"],
    &["transport = 'udp'", "transport = 'tcp'"],
    &["tls_fingerprint = '00112233445566778899aabbccddeeff00112233445566778899AABBCCDDEEFF'"],
    &["decode = 'software'"],
    &["idle = 'always'", "idle = 'never'"],
    &["range = 'full'", "range = 'limited'"],
    &["matrix = 'bt709'"],
    &["rotate = 0", "rotate = 270"],
    &["enabled = false", "enabled = true"],
    &["masks.window.points = [[0.7, 0.0], [1.0, 0.0], [1.0, 0.3]]"],
    &["packet_timeout_seconds = 0.3"],
    &["picture_timeout_seconds = 120.0"],
    &["priority = 1", "priority = 7"],
    &["device = 1"],
    &["max_size = [640, 360]"],
    &["flow.engine = 'hardware'"],
    &["flow.grid = 2"],
    &["flow.preset = 'slow'"],
    &["flow.quality = 'best'"],
    &["kernel = 'api.token'"],
    &["health = []", "health = ['out_of_focus', 'moved']"],
    &["clip_before_seconds = 0.0"],
    &["clip_after_seconds = 2.5"],
    &["mark_snapshots = false"],
    &[
        "ground = {points = [[0.1, 0.9], [0.9, 0.9], [0.6, 0.4], [0.4, 0.4]], metres = [[0.0, 0.0], [7.0, 0.0], [7.0, 40.5], [0.0, 40.5]]}",
    ],
    &[
        "lines.'front door'.points = [[0.1, 0.2], [0.3, 0.7]]",
        "lines.'a.b' = {points = [[0.0, 0.0], [1.0, 1.0]], labels = ['car'], snapshot = false, clip = true}",
    ],
    &[
        "zones.'Tür' = {points = [[0.0, 0.0], [0.9, 0.1], [0.5, 1.0]], anchor = 'bottom', dwell_seconds = 0.7, stopped_seconds = 2.5, direction = [[0.0, 0.5], [1.0, 0.5]]}",
    ],
    &["ignore.clock = {points = [[0.0, 0.0], [0.3, 0.0], [0.3, 0.08]], anchor = 'top'}"],
];
const STREAM_URLS: Groups = &[&[
    "url = 'rtsp://admin:zq7canary@camera.example/main'",
    "url = 'rtsp://camera.example/sub'\nevidence_url = 'rtsp://admin:zq7canary@camera.example/main'",
    "url = 'rtsps://camera.example/user=admin&password=zq7canary'",
    "url = 'videos/gate.mp4'",
]];

/// Each heading, with its required and its optional lines.
const TABLES: &[(&str, Groups, Groups)] = &[
    (
        "server",
        &[&["listen = 'localhost:1'"]],
        &[
            &["metrics_listen = '[::1]:2'"],
            &["state_dir = 'state'"],
            &["token_file = 'api.token'"],
        ],
    ),
    (
        "storage",
        &[],
        &[
            &["events_days = 0.5"],
            &["evidence_megabytes = 9"],
            &["counts_days = 9.5"],
        ],
    ),
    (
        "search",
        &[],
        &[
            &["enabled = true"],
            &["labels = ['person']"],
            &["days = 0.5"],
            &["megabytes = 9"],
        ],
    ),
    (
        "compute",
        &[],
        &[
            &["backend = 'cuda'"],
            &["devices = 'all'", "devices = [1, 0]"],
            &["cache_dir = '/var/cache/sightd'"],
            &["max_decoders = 64"],
            &["software_decode_threads = 2"],
        ],
    ),
    (
        "fleet",
        &[NATS_URLS, &["node = 'gpu-1'"]],
        &[PASSWORDS, &["capacity = 0"], &["bucket = 'b'"]],
    ),
    (
        "detectors.net",
        &[
            &["kind = 'onnx'"],
            &["model = 'yolox_nano.onnx'", "model = 'hf://owner/name'"],
        ],
        &[
            &["labels = ['car']"],
            &["threshold = 0.35"],
            &["thresholds = { lorry = 0.25 }"],
            &["rename = { truck = 'lorry' }"],
            &["layout = 'end-to-end'"],
            &["colour_order = 'bgr'"],
            &[
                "normalization = '0-1'",
                "normalization = { mean = [1.0, 2.0, 3.0], std = [4.0, 5.0, 6.0] }",
            ],
            &["resize = 'pad-end'"],
            &["input_size = [640, 384]"],
            &["precision = 'fp16'"],
            &["provider = 'tensorrt'"],
            &["regions = 'auto'", "regions = 'off'"],
            &["fps = 0.1"],
        ],
    ),
    (
        "classifiers.helmet",
        &[&[
            "prompts = { worn = 'a hard hat', 'no hat' = 'a \"bare\" head' }",
            "model = 'yolox_nano.onnx'\nclasses = ['worn', 'bare']\ninput_size = [64, 128]",
        ]],
        &[
            &["labels = ['person']"],
            &["threshold = 0.75"],
            &["provider = 'cpu'"],
        ],
    ),
    (
        "detectors.faces",
        &[
            &["kind = 'cascade'"],
            &["model = 'haarcascade_frontalface_default.xml'"],
        ],
        &[&["scale_factor = 1.2"], &["skip_still = false"]],
    ),
    (
        "detectors.moving",
        &[&["kind = 'motion'"]],
        &[&["min_area = 0.0001"], &["hold_seconds = 1.5"]],
    ),
    ("defaults", &[], STREAM),
    ("streams.gate", STREAM_URLS, STREAM),
    ("streams.'höfe-2'", STREAM_URLS, STREAM),
    (
        "sinks.log",
        &[&["kind = 'jsonl'"], &["path = 'log'"]],
        &[TYPES, &["max_fps = 0.3"], &["max_megabytes = 5"]],
    ),
    (
        "sinks.home",
        &[
            &["kind = 'mqtt'"],
            &["url = 'mqtt://u:zq7canary@h.example'"],
        ],
        &[
            PASSWORDS,
            TYPES,
            &["prefix = 'a/b'"],
            &["values = true", "home_assistant = true"],
            &["order = 'total'"],
        ],
    ),
    (
        "sinks.archive",
        &[&["kind = 'nats'"], NATS_URLS],
        &[PASSWORDS, &["username = 'u'"], &["prefix = 'a.b'"]],
    ),
    (
        "sinks.alarms",
        &[
            &["kind = 'webhook'"],
            &["url = 'https://hooks.example/zq7canary'"],
        ],
        &[
            PASSWORDS,
            &["secret = 'zq7canary'", "secret_file = 'webhook.secret'"],
            &[r#"template = '{"key": "zq7canary", "text": "{{ summary }}"}'"#],
            &["headers = {X-Key = 'zq7canary'}"],
            &[
                "attach = 'multipart'",
                "public_url = 'https://sightd.example'",
            ],
        ],
    ),
    (
        "alerts.night",
        &[&["to = ['alarms', 'log']"]],
        &[
            &["streams = ['g*']"],
            &["types = ['zone_dwell']", "direction = 'out'"],
            &[
                "schedule = [{days = ['sat'], from = '22:00', to = '6:00', timezone = 'Europe/Berlin'}]",
            ],
            &["cooldown_seconds = 0.5"],
        ],
    ),
];

fn random_config(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut text = String::new();
    for &(heading, required, optional) in TABLES {
        let mut groups = required.to_vec();
        groups.extend(optional.iter().filter(|_| rng.bool()));
        text += &format!("[{heading}]\n");
        for group in groups {
            text += &format!("{}\n", group[rng.usize(..group.len())]);
        }
    }
    text
}

/// The spec that the loader's own parser makes of `text`.
fn parsed(text: &str) -> Spec {
    let file = files::TextFile {
        path: "main.toml".into(),
        text: text.to_owned(),
    };
    let mut errors = ConfigErrors::default();
    let (mut files, _) = parse::parse(vec![file], &mut errors).expect(text);
    assert_eq!(errors.iter().count(), 0, "{errors:?}");
    files.remove(0).spec
}

fn written_back(text: &str) -> String {
    let written = parsed(text).to_toml_with_secrets().unwrap();
    written.expose().to_owned()
}

#[track_caller]
fn assert_same_settings(original: &str, written: &str) {
    let folder = folder_with_named_files(original);
    let before = load(&folder).unwrap();
    std::fs::write(folder.path().join("main.toml"), written).unwrap();
    let after = load(&folder).unwrap();
    assert_eq!(before.server, after.server);
    assert_eq!(before.access.tokens, after.access.tokens);
    assert_eq!(before.storage, after.storage);
    assert_eq!(before.compute, after.compute);
    assert_eq!(before.search, after.search);
    assert_eq!(before.fleet, after.fleet);
    assert_eq!(before.detectors, after.detectors);
    assert_eq!(before.streams, after.streams);
    assert_eq!(before.sinks, after.sinks);
}

#[test]
fn the_sample_written_back_resolves_to_the_same_settings() {
    for sample in [SAMPLE, &sample_with_examples()] {
        assert_same_settings(sample, &written_back(sample));
    }
}

#[test]
fn a_random_config_is_written_back_with_exactly_its_keys_and_values() {
    for seed in 0..40 {
        let original = random_config(seed);
        let written = written_back(&original);
        let tree = |text| toml::from_str::<toml::Table>(text).unwrap();
        assert_eq!(tree(&original), tree(&written), "seed {seed}");
        assert_same_settings(&original, &written);
    }
}

#[test]
fn toml_and_json_deserialise_to_what_the_loader_reads() {
    for seed in 0..40 {
        let text = random_config(seed);
        let spec = parsed(&text);
        assert_eq!(toml::from_str::<Spec>(&text).unwrap(), spec, "seed {seed}");
        let json = serde_json::to_string(&toml::from_str::<toml::Table>(&text).unwrap()).unwrap();
        let from_json: Spec = serde_json::from_str(&json).unwrap();
        assert_eq!(from_json, spec, "seed {seed}");
    }
}

#[test]
fn only_an_explicit_request_writes_a_password() {
    for seed in 0..40 {
        let spec = parsed(&random_config(seed));
        let with_secrets = spec.to_toml_with_secrets().unwrap();
        assert!(with_secrets.expose().contains(CANARY));
        let redacted = toml::to_string(&spec).unwrap();
        let json = serde_json::to_string(&spec).unwrap();
        for text in [&redacted, &json, &format!("{spec:?} {with_secrets:?}")] {
            assert!(!text.contains(CANARY), "{text}");
        }
        assert!(toml::from_str::<Spec>(&redacted).is_err());
        assert!(serde_json::from_str::<Spec>(&json).is_err());
    }
}
