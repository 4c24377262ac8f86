//! One sink for all the nodes.

use super::*;

fn delivering_to(cluster: &[&Broker]) -> FleetConfig {
    let mut fleet = FleetConfig::new(cluster, 3);
    fleet.sinks += &format!("[sinks.all]\nkind = 'nats'\n{}\n", fleet.nats);
    fleet
}

#[test]
fn the_events_of_all_nodes_outlast_the_nats_server_that_led_their_stream() {
    let servers = Broker::nats_cluster();
    let fleet = delivering_to(&servers.each_ref());

    let [a, b, mut c] = fleet.start_all(["a", "b", "c"]);
    wait_for_split([&a, &b, &c], [1; 3]);
    for node in [&a, &b, &c] {
        wait_until("the delivery", || {
            node.metric("sightd_sink_messages_total", "all") > 0.0
        });
    }

    let (replicas, leader) = servers[0].replicas("SIGHTD");
    assert_eq!(replicas, 3);
    let is_leader = |one: &&Broker| Some(one.address.to_string()) == leader;
    let (lost, left): (Vec<_>, Vec<_>) = servers.iter().partition(is_leader);
    lost[0].signal(Signal::KILL);
    let senders = || -> BTreeSet<_> {
        let events = left[0].jetstream().into_iter();
        let ups = events.filter(|(_, event)| event["type"] == "stream_up");
        ups.map(|(_, event)| event["node"].as_str().unwrap().to_owned())
            .collect()
    };
    assert!(senders().iter().eq(["a", "b", "c"]));

    // The first server of its list is the one that is gone.
    c.stop();
    let late = delivering_to(&[lost[0], left[0], left[1]]);
    let _d = late.start("d");
    wait_until("a later node's events", || senders().contains("d"));
}

#[test]
fn over_mqtt_each_node_has_a_status_of_its_own() {
    let (nats, mosquitto) = (Broker::nats(false), Broker::mosquitto(false));
    let mut statuses = mosquitto.subscribe("all", "sightd/status/#").confirmed();
    let mut next = || {
        let message = statuses.messages().next().unwrap();
        let state = String::from_utf8_lossy(&message.payload);
        format!("{} {state}", message.topic)
    };
    let mut fleet = FleetConfig::new(&[&nats], 0);
    let url = format!("mqtt://{USER}:{PASSWORD}@{}", mosquitto.address);
    fleet.sinks += &format!("[sinks.all]\nkind = 'mqtt'\nurl = '{url}'\n");
    let a = fleet.start("a");
    assert_eq!(next(), "sightd/status/a online");
    let _b = fleet.start("b");
    assert_eq!(next(), "sightd/status/b online");
    signal(&a, Signal::KILL);
    assert_eq!(next(), "sightd/status/a offline");
}
