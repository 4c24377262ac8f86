//! One sink for all the nodes.

use super::*;

fn shared_sink(kind: &str, broker: &Broker) -> String {
    let url = format!("{kind}://{USER}:{PASSWORD}@{}", broker.address);
    format!("[sinks.all]\nkind = '{kind}'\nurl = '{url}'\n")
}

#[test]
fn the_events_of_all_nodes_outlast_the_nats_server_that_led_their_stream() {
    let servers = Broker::nats_cluster();
    let mut plan = Plan::new(&servers.each_ref(), 3);
    plan.sinks += &shared_sink("nats", &servers[0]);
    let nodes = plan.start_all(["a", "b", "c"]);
    let split = wait_for_split(nodes.each_ref(), [1; 3]);
    for (node, cameras) in nodes.iter().zip(&split) {
        node.wait_for_messages(cameras.first().unwrap(), "stream_up", 1);
        wait_until("the delivery", || {
            node.metric("sightd_sink_messages_total", "all") > 0.0
        });
    }

    let (replicas, leader) = servers[0].replicas("SIGHTD");
    assert_eq!(replicas, 3);
    let is_leader = |one: &&Broker| Some(one.address.to_string()) == leader;
    let (lost, left): (Vec<_>, Vec<_>) = servers.iter().partition(is_leader);
    lost[0].signal(Signal::KILL);
    wait_until("a new leader", || left[0].serves("SIGHTD"));
    let events = left[0].jetstream();
    let senders: BTreeSet<_> = (events.iter())
        .map(|(_, event)| event["node"].as_str().unwrap())
        .collect();
    assert_eq!(senders, ["a", "b", "c"].into());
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
    let mut plan = Plan::new(&[&nats], 0);
    plan.sinks += &shared_sink("mqtt", &mosquitto);
    let a = plan.start("a");
    assert_eq!(next(), "sightd/status/a online");
    let _b = plan.start("b");
    assert_eq!(next(), "sightd/status/b online");
    signal(&a, Signal::KILL);
    assert_eq!(next(), "sightd/status/a offline");
}
