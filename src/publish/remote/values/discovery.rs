//! Describes each value to Home Assistant: <https://www.home-assistant.io/integrations/mqtt/#mqtt-discovery>.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Meaning, Value};
use crate::publish::remote::webhook::hex;

/// The topic and the payload of the entity of `value`. A camera is one device, whose id is `root`.
pub(super) fn entity(
    prefix: &str,
    value: &Value,
    root: &str,
    stream: &str,
    status_topic: &str,
) -> (String, String) {
    // An object id has only ASCII letters, digits, `_` and `-`, and names have more.
    let id = format!("sightd_{}", hex(&Sha256::digest(&value.topic)[..8]));
    let version = env!("CARGO_PKG_VERSION");
    let mut config = json!({
        "name": value.name,
        "unique_id": id,
        "state_topic": value.topic,
        "availability_topic": status_topic,
        "device": {"identifiers": [root], "name": stream, "manufacturer": "sightd"},
        "origin": {"name": "sightd", "sw_version": version},
    });
    let component = match value.meaning {
        Meaning::State => {
            config["device_class"] = "connectivity".into();
            config["payload_on"] = "up".into();
            config["payload_off"] = "down".into();
            "binary_sensor"
        }
        Meaning::Occupancy => {
            config["state_class"] = "measurement".into();
            "sensor"
        }
        Meaning::CountToday => {
            config["state_class"] = "total_increasing".into();
            "sensor"
        }
    };
    (
        format!("{prefix}/{component}/{id}/config"),
        config.to_string(),
    )
}
