//! NATS servers that require a login, or restrict what a client may do.

use super::*;

fn assert_shares_and_hands_over(fleet: &FleetConfig) {
    let [a, mut b] = fleet.start_all(["a", "b"]);
    wait_for_split([&a, &b], [1; 2]);
    succeeds(&mut a.workspace.command("check"));
    let table = succeeds(&mut a.workspace.command("fleet status"));
    assert!(table.contains("nodes up: 2 of 2"), "{table}");
    b.stop();
    assert!(b.log().contains("left the fleet"));
    wait_for_split([&a], [2]);
    assert!(!a.log().contains(PASSWORD));
}

#[test]
fn a_token_logs_in() {
    let nats = Broker::nats_authorizing(&format!("token: {PASSWORD}"));
    let mut fleet = FleetConfig::new(&[&nats], 2);
    fleet.nats = fleet.nats.replace(&format!("username = '{USER}'"), "");
    assert_shares_and_hands_over(&fleet);
}

pub fn documented_permissions() -> &'static str {
    let mut blocks = include_str!("../../../docs/guide/fleet.md").split("```\n");
    blocks.find(|text| text.starts_with("permissions")).unwrap()
}

pub fn nats_with_permissions(permissions: &str) -> Broker {
    let user = format!("users: [{{ user: {USER}, password: {PASSWORD}\n{permissions}\n}}]");
    Broker::nats_authorizing(&user)
}

#[test]
fn the_documented_permissions_are_enough() {
    let nats = nats_with_permissions(documented_permissions());
    let fleet = FleetConfig::new(&[&nats], 2);
    assert_shares_and_hands_over(&fleet);

    let workspace = Workspace::new("cpu");
    workspace.configure(&fleet.config("a", "bucket = 'other'"));
    let refusal = fails(&mut workspace.command("check"));
    assert!(refusal.contains("restricts this user"), "{refusal}");
}

#[test]
fn a_password_that_nats_no_longer_takes_is_named_and_costs_no_camera() {
    let nats = Broker::nats(false);
    let fleet = FleetConfig::new(&[&nats], 2);
    let a = fleet.start("a");
    wait_for_split([&a], [2]);
    nats.change_password();
    a.wait_for_log(&["refused the login"]);
    a.wait_for_frames("c0", 4);
    assert_eq!(a.log().matches("refused the login").count(), 1);
}
