use serde_json::Value;

use super::*;

fn origin(stream: &str) -> Origin {
    Origin {
        stream: stream.into(),
        frame: 12,
        time: Timestamp::from_millisecond(1_500).unwrap(),
        clock: Clock::Camera,
        owner: None,
    }
}

fn subject() -> Subject {
    Subject {
        track: 7,
        track_uuid: Uuid::max(),
        label: "person".into(),
    }
}

fn object() -> Object {
    Object {
        subject: subject(),
        score: 0.91,
        rect: [10, 20, 30, 80],
        velocity: [41.5, -2.0],
        position: None,
        speed_kmh: None,
        attributes: Attributes::default(),
    }
}

pub fn frame(stream: &str) -> Message {
    let frame = Frame {
        origin: origin(stream),
        picture: Picture {
            width: 768,
            height: 576,
        },
        objects: vec![object()],
        values: Vec::new(),
    };
    Body::Frame(frame).into()
}

pub fn crossing(stream: &str) -> Message {
    let event = Event {
        id: Uuid::nil(),
        origin: origin(stream),
        detail: Crossing {
            object: object(),
            line: "door".into(),
            direction: Direction::In,
        },
    };
    Body::LineCrossed(event).into()
}

fn schema() -> Value {
    let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    let schema = settings.into_generator().into_root_schema_for::<Message>();
    schema.to_value()
}

#[test]
fn the_wire_format_is_fixed() {
    let origin = r#""stream":"gate","frame":12,"time":"1970-01-01T00:00:01.500Z","clock":"camera""#;
    let subject =
        r#""track":7,"track_uuid":"ffffffff-ffff-ffff-ffff-ffffffffffff","label":"person""#;
    let object = format!(r#"{subject},"score":0.91,"box":[10,20,30,80],"velocity":[41.5,-2.0]"#);
    assert_eq!(
        frame("gate").to_json(),
        format!(
            r#"{{"v":1,"type":"frame",{origin},"width":768,"height":576,"objects":[{{{object}}}]}}"#
        )
    );
    let id = Uuid::nil();
    assert_eq!(
        crossing("gate").to_json(),
        format!(
            r#"{{"v":1,"type":"line_crossed","id":"{id}",{origin},{object},"line":"door","direction":"in"}}"#
        )
    );
}

#[test]
fn the_schema_in_the_docs_is_current() {
    let current = format!("{:#}\n", schema());
    if std::env::var_os("SIGHTD_WRITE_DOCS").is_some() {
        std::fs::write("docs/messages.schema.json", current).unwrap();
        return;
    }
    assert!(
        current == include_str!("../../docs/messages.schema.json"),
        "run this test with SIGHTD_WRITE_DOCS=1 to write the schema anew"
    );
}

#[test]
fn every_type_can_be_chosen_and_is_in_the_manual() {
    let manual = include_str!("../../docs/reference/messages.md");
    for variant in schema()["oneOf"].as_array().unwrap() {
        let fields = variant["properties"].as_object().unwrap();
        let name = &fields["type"]["const"];
        let kind = Kind::deserialize(name).unwrap();
        assert_eq!(name, kind.name());
        assert_eq!(Kind::EVENTS.contains(&kind), kind != Kind::Frame);
        for word in fields.keys().map(String::as_str).chain(name.as_str()) {
            assert!(manual.contains(&format!("`{word}`")), "{word} is missing");
        }
    }
}
