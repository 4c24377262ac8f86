//! The sample config and the reference agree with the code.

use super::*;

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
