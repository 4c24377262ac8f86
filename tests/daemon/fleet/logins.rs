//! NATS servers that let in only some clients, or for only some things.

use super::*;

fn assert_shares_and_hands_over(plan: &FleetConfig) {
    let [a, mut b] = plan.start_all(["a", "b"]);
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
    let mut plan = FleetConfig::new(&[&nats], 2);
    plan.nats = plan.nats.replace(&format!("username = '{USER}'"), "");
    assert_shares_and_hands_over(&plan);
}

#[test]
fn the_documented_permissions_are_enough() {
    let mut blocks = include_str!("../../../docs/guide/fleet.md").split("```\n");
    let permissions = blocks.find(|text| text.starts_with("permissions")).unwrap();
    let user = format!("users: [{{ user: {USER}, password: {PASSWORD}\n{permissions} }}]");
    let nats = Broker::nats_authorizing(&user);
    let plan = FleetConfig::new(&[&nats], 2);
    assert_shares_and_hands_over(&plan);

    let workspace = Workspace::new("cpu");
    workspace.configure(&plan.config("a", "bucket = 'other'"));
    let refusal = fails(&mut workspace.command("check"));
    assert!(refusal.contains("restricts this user"), "{refusal}");
}

#[test]
fn a_password_that_nats_no_longer_takes_is_named_and_costs_no_camera() {
    let nats = Broker::nats(false);
    let plan = FleetConfig::new(&[&nats], 2);
    let a = plan.start("a");
    wait_for_split([&a], [2]);
    nats.change_password();
    a.wait_for_log(&["refused the login"]);
    a.wait_for_frames("c0", 4);
    assert_eq!(a.log().matches("refused the login").count(), 1);
}
