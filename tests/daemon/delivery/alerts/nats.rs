//! Alerts on NATS.

use async_nats::jetstream::stream;

use super::alert;
use crate::brokers::{Broker, PASSWORD, USER};
use crate::evidence::marks::{gate, workspace};
use crate::support::wait_until;

#[test]
fn an_alert_reaches_a_jetstream_stream_that_was_created_without_its_subject() {
    let broker = Broker::nats(false);
    broker.with_jetstream(async |jetstream| {
        let config = stream::Config {
            name: "SIGHTD".into(),
            subjects: vec!["sightd.*.line_crossed".into(), "sightd.*.stream_up".into()],
            ..stream::Config::default()
        };
        jetstream.create_stream(config).await.unwrap();
    });
    let url = format!("nats://{USER}:{PASSWORD}@{}", broker.address);
    let sink = format!("[sinks.archive]\nkind = 'nats'\nurl = '{url}'\n");
    let _daemon = workspace().start(&format!("{sink}{}{}", gate(""), alert("'archive'")));
    wait_until("the alert", || {
        let mut stored = broker.jetstream().into_iter();
        stored.any(|(subject, alert)| subject == "sightd.gate.alert" && alert["crop"].is_string())
    });
}
