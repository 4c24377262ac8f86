//! Fleet settings that cannot work are refused, with their cause.

use super::*;

#[test]
fn a_second_node_of_one_name_is_refused_but_a_successor_is_not() {
    let nats = Broker::nats(false);
    let fleet = FleetConfig::new(&[&nats], 2);
    let mut first = fleet.start("a");
    wait_for_split([&first], [2]);
    let twin = Workspace::new("cpu");
    twin.configure(&fleet.config("a", ""));
    let refusal = fails(&mut twin.command("run"));
    assert!(
        refusal.contains("another sightd is running as the node `a`"),
        "{refusal}"
    );
    assert!(causes(&first).is_empty());

    signal(&first, Signal::STOP);
    let successor = fleet.start("a");
    wait_for_split([&successor], [2]);
    signal(&first, Signal::CONT);
    assert_eq!(first.wait_for_exit().code(), Some(1));
    assert!(
        first
            .log()
            .contains("another sightd is running as the node `a`")
    );
    successor.wait_for_messages("c0", "stream_up", 1);
    assert!(leases(&first, "c0")[0] < leases(&successor, "c0")[0]);
    assert!(causes(&successor).is_empty());
}

#[test]
fn a_server_without_jetstream_and_a_wrong_password_are_named() {
    let (plain, healthy) = (Broker::nats_without_jetstream(), Broker::nats(false));
    let workspace = Workspace::new("cpu");
    for (config, cause) in [
        (
            FleetConfig::new(&[&plain], 0).config("a", ""),
            "the NATS server has no JetStream",
        ),
        (
            FleetConfig::new(&[&healthy], 0)
                .config("a", "")
                .replace(PASSWORD, "wrong"),
            "refused the login",
        ),
    ] {
        workspace.configure(&config);
        for words in ["run", "check", "fleet status"] {
            let refusal = fails(&mut workspace.command(words));
            assert!(refusal.contains(cause), "{words}: {refusal}");
        }
    }
}
