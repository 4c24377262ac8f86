//! Brokers that deny events, lack MQTT 5, or meet two copies of one daemon.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use super::{
    assert_same_order_per_camera, broker_sink, busy_cameras, busy_workspace, finish, sink, stored,
    wait_for_up, without_repeats,
};
use crate::brokers::{Broker, PASSWORD, USER, json};
use crate::support::{succeeds, wait_until};

#[test]
fn events_that_an_mqtt_acl_denies_wait_until_it_allows_them() {
    let rules = |events| format!("user {USER}\ntopic read #\ntopic write sightd/status\n{events}");
    let mut broker = Broker::mosquitto_with_acl(&rules(""));
    let _ = broker.subscribe("reader", "sightd/gate/#").confirmed();
    let (workspace, gate) = busy_workspace(1);
    let sink = broker_sink("mqtt", &broker);
    let mut daemon = workspace.start(&format!("{gate}{sink}"));
    wait_until("an answer to some events", || {
        assert_eq!(daemon.metric("sightd_sink_messages_total", "mqtt"), 0.0);
        daemon.log().contains("NotAuthorized")
    });
    wait_for_up(&daemon, &[0.0], "mqtt");
    assert_eq!(daemon.metric("sightd_sink_events_refused_total", ""), 0.0);

    broker.stop();
    broker.write_acl(&rules("topic write sightd/gate/#\n"));
    broker.start();
    finish(&mut daemon, &sink);
    let stored = stored(&daemon.workspace);
    let mut reader = broker.subscribe("reader", "sightd/gate/#");
    let received = without_repeats(reader.messages().map(|message| json(&message.payload)));
    assert!(received.take(stored.len()).eq(stored));
}

/// Refuses any protocol level but 4, as MQTT 3.1.1 section 3.1.2.2 requires, and relays the rest.
fn mqtt_3_front(broker: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut connect = [0; 1024];
            let len = client.read(&mut connect).unwrap();
            if !connect.windows(5).any(|bytes| bytes == b"MQTT\x04") {
                client.write_all(&[0x20, 2, 0, 1]).unwrap();
                continue;
            }
            let mut server = TcpStream::connect(broker).unwrap();
            server.write_all(&connect[..len]).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut from, &mut to);
                    let _ = to.shutdown(Shutdown::Both);
                });
            }
        }
    });
    address
}

#[test]
fn a_broker_without_mqtt_5_gets_every_event() {
    let broker = Broker::mosquitto(false);
    let mut reader = broker.subscribe("reader", "sightd/+/+").confirmed();
    let url = format!("mqtt://{USER}:{PASSWORD}@{}", mqtt_3_front(broker.address));
    let sink = sink("old", "mqtt", &url);
    let (workspace, streams) = busy_cameras(3, 8);
    let mut daemon = workspace.start(&format!("{streams}{sink}"));
    daemon.wait_for_more("sightd_sink_messages_total", "old", 50);
    assert_eq!(daemon.metric("sightd_sink_errors_total", "old"), 0.0);
    finish(&mut daemon, &sink);
    let stored = stored(&daemon.workspace);
    let received = reader.messages().map(|message| json(&message.payload));
    assert_same_order_per_camera(received.take(stored.len()), stored);
}

#[test]
fn two_copies_of_a_state_folder_stay_connected_to_one_mqtt_broker() {
    let broker = Broker::mosquitto(false);
    let ((workspace, gate), (copy, _)) = (busy_workspace(4), busy_workspace(4));
    let config = format!("{gate}{}", broker_sink("mqtt", &broker));
    let mut first = workspace.start(&config);
    first.stop();
    let workspace = first.take_workspace();
    succeeds(
        Command::new("cp")
            .arg("-a")
            .args([workspace.path("state"), copy.path("state")]),
    );
    let daemons = [workspace.start(&config), copy.start(&config)];
    for daemon in &daemons {
        daemon.wait_for_more("sightd_sink_messages_total", "mqtt", 12);
    }
    for daemon in &daemons {
        assert_eq!(daemon.metric("sightd_sink_errors_total", "mqtt"), 0.0);
    }
}

#[test]
fn a_nats_permissions_violation_is_logged_as_one() {
    let cases = [
        ("publish: {deny: 'sightd.>'}", "publish to sightd.gate."),
        (
            "publish: {deny: '$JS.API.STREAM.CREATE.>'}",
            "publish to $JS.API.STREAM.CREATE",
        ),
        ("subscribe: {deny: '_INBOX.>'}", "subscribe to _INBOX"),
    ];
    let brokers = cases.map(|(rule, _)| {
        let user = format!("{{user: {USER}, password: {PASSWORD}, permissions: {{{rule}}}}}");
        Broker::nats_authorizing(&format!("users: [{user}]"))
    });
    let (workspace, mut config) = busy_workspace(0);
    for (index, broker) in brokers.iter().enumerate() {
        let url = format!("nats://{USER}:{PASSWORD}@{}", broker.address);
        config += &sink(&format!("denied-{index}"), "nats", &url);
    }
    let daemon = workspace.start(&config);
    for (index, (_, cause)) in cases.into_iter().enumerate() {
        let name = format!("denied-{index}");
        daemon.wait_for_log(&[&name, "cannot deliver"]);
        daemon.wait_for_log(&[&name, "permissions violation", cause]);
        assert_eq!(daemon.series("sightd_sink_up", &name), [0.0]);
    }
    assert_eq!(daemon.metric("sightd_sink_events_refused_total", ""), 0.0);
}
