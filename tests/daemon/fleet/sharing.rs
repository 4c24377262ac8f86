//! Nodes that join, stop and fail.

use super::*;

#[test]
fn the_cameras_of_a_node_that_hangs_or_dies_go_to_the_others() {
    let nats = Broker::nats(false);
    let fleet = FleetConfig::new(&[&nats], 30);
    let [mut a, b, c] = fleet.start_all(["a", "b", "c"]);
    let first = wait_for_split([&a, &b, &c], [10; 3]);
    assert_eq!(nats.replicas(BUCKET).0, 1);

    signal(&c, Signal::STOP);
    let without = timed("after SIGSTOP, all analysed", || {
        wait_for_split([&a, &b], [15; 2])
    });
    assert!(first[0].is_subset(&without[0]) && first[1].is_subset(&without[1]));
    signal(&c, Signal::CONT);
    timed("after SIGCONT, no double owner", || {
        wait_until("c to let go", || {
            c.log().matches("handed over").count() >= 10
        });
    });
    let again = wait_for_split([&a, &b, &c], [10; 3]);
    assert_eq!(again, first);
    let camera = first[2].intersection(&without[0]).next().unwrap();
    c.wait_for_messages(camera, "stream_up", 2);
    let (of_c, of_a) = (leases(&c, camera), leases(&a, camera));
    assert!(of_c[of_c.len() - 2] < *of_a.last().unwrap() && of_a.last() < of_c.last());

    signal(&b, Signal::KILL);
    timed("after kill -9, all analysed", || {
        wait_for_split([&a, &c], [15; 2])
    });
    assert_eq!(a.metric("sightd_fleet_nodes_lost", ""), 1.0);
    let table = succeeds(&mut a.workspace.command("fleet status"));
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|row| row.split_whitespace().collect())
        .collect();
    assert_eq!(
        [&rows[1][..4], &rows[2][..4]],
        [["a", "up", "15", "15"], ["b", "lost", "0", "0"]]
    );
    assert!(
        rows.contains(&vec![camera, "c", &of_c.last().unwrap().to_string()]),
        "{table}"
    );
    assert!(table.contains("warning: node b is lost"), "{table}");

    a.stop();
    let messages = a.messages();
    assert_consistent(&messages);
    assert!(
        messages
            .iter()
            .all(|one| one["node"] == "a" && one["lease"].is_u64())
    );
}

#[test]
fn a_node_takes_only_its_share_and_hands_it_back_when_it_stops() {
    let nats = Broker::nats(false);
    let fleet = FleetConfig::new(&[&nats], 12);
    let [a, b] = fleet.start_all(["a", "b"]);
    let before = wait_for_split([&a, &b], [6; 2]);
    let mut c = fleet.start("c");
    let with_c = wait_for_split([&a, &b, &c], [4; 3]);
    assert!(with_c[0].is_subset(&before[0]) && with_c[1].is_subset(&before[1]));
    for camera in &with_c[0] {
        assert_eq!(leases(&a, camera).len(), 1);
    }
    wait_until("a to say so", || causes(&a).len() >= 2);
    assert!(causes(&a).iter().all(|cause| cause == "handed_over"));
    assert_eq!(a.series("sightd_stream_up", "").len(), 4);
    wait_until("c's load to be known", || {
        api(&a, "fleet")["nodes"][2]["up"] == 4
    });

    c.stop();
    timed("after a clean stop, all analysed", || {
        wait_for_split([&a, &b], [6; 2])
    });
    assert_eq!(api(&a, "fleet")["nodes"].as_array().unwrap().len(), 2);
    assert!(!a.log().contains("is lost"));

    assert!(
        a.reload(&fleet.config("a", "capacity = 30"))
            && b.reload(&fleet.config("b", "capacity = 10"))
    );
    wait_for_split([&a, &b], [9, 3]);
    assert!(a.reload(&fleet.config("a", "capacity = 1")));
    wait_for_split([&a, &b], [1, 10]);
    for name in [
        "sightd_fleet_cameras_beyond_capacity",
        "sightd_fleet_cameras_unowned",
    ] {
        assert_eq!(b.metric(name, ""), 1.0);
    }
    assert!(!a.reload(&fleet.config("renamed", "")));
}

#[test]
fn lists_that_differ_are_reported_and_no_password_enters_nats() {
    let nats = Broker::nats_with_mutual_tls();
    let mut fleet = FleetConfig::new(&[&nats], 2);
    fleet.nats = fleet.nats.replace("nats://", "tls://");
    let halves = [format!("ca_file = '{}'\n", nats.ca_file()), nats.identity()];
    for half in &halves {
        let workspace = Workspace::new("cpu");
        workspace.configure(&fleet.config("a", half));
        let refusal = fails(&mut workspace.command("check"));
        assert!(refusal.contains("no secure connection"), "{refusal}");
    }
    let trust = halves.concat();

    let closed = crate::relay::ClosedPort::new();
    let extra = stream("\"門\"", &format!("{}?key=Xq3canary", closed.url()));
    let extra = format!("{trust}{extra}username = 'viewer'\npassword = 'Xq3canary'");
    let a = Workspace::new("cpu").start(&fleet.config("a", &trust));
    let b = Workspace::new("cpu").start(&fleet.config("b.example", &extra));
    let owners = wait_for("every camera to have an owner", || {
        let owner =
            |one: &Value| Some((one["camera"].to_string(), one["node"].as_str()?.to_owned()));
        let all: BTreeMap<_, _> = api(&a, "fleet/cameras")
            .as_array()?
            .iter()
            .filter_map(owner)
            .collect();
        (all.len() == 3).then_some(all)
    });
    assert_eq!(owners["\"門\""], "b.example");
    for (node, other) in [(&a, "b.example"), (&b, "a")] {
        wait_until("the warning", || {
            node.log()
                .contains(&format!("the camera list of node {other} differs"))
        });
        assert_eq!(node.metric("sightd_fleet_nodes_differing", ""), 1.0);
        let warnings = json(node.get("/api/v1/fleet").as_bytes())["warnings"].to_string();
        assert!(
            warnings.contains(&format!("node {other} differs")),
            "{warnings}"
        );
    }
    let status = json(succeeds(&mut a.workspace.command("fleet status --json")).as_bytes());
    assert_eq!(status["nodes"][1]["differs"], true);

    let stored = nats.stored();
    assert!(stored.contains("b.example"));
    for text in [
        stored,
        a.log(),
        b.log(),
        b.get("/api/v1/fleet"),
        status.to_string(),
    ] {
        assert!(!text.contains("canary"));
    }
}

#[test]
fn the_benchmark_moves_one_share_at_each_step() {
    let (nats, workspace) = (Broker::nats(false), Workspace::new("cpu"));
    workspace.configure(&FleetConfig::new(&[&nats], 0).config("a", ""));
    let mut bench = sightd();
    workspace.add_arguments(&mut bench, "bench fleet --json --nodes 5 --cameras 400");
    let report = succeeds(&mut bench);
    let steps = json(report.as_bytes())["steps"].clone();
    let moved: Vec<_> = steps
        .as_array()
        .unwrap()
        .iter()
        .map(|step| &step["moved"])
        .collect();
    assert_eq!(moved, [400, 80, 80, 80]);
    assert!(!nats.stored().contains("camera-1"));
}
