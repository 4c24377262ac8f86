//! A fleet during partial and complete outages of NATS.

use super::*;
use crate::relay::Relay;
use crate::support::camera::Camera;

#[test]
fn without_nats_nodes_keep_their_cameras_and_their_events() {
    let mut nats = Broker::nats(false);
    let fleet = FleetConfig::new(&[&nats], 6);
    let [a, mut b, c] = fleet.start_all(["a", "b", "c"]);
    let [of_a, of_b, _] = wait_for_split([&a, &b, &c], [2; 3]);
    let noted = |workspace: &Workspace| std::fs::read(workspace.path("state/leases.json")).ok();
    wait_until("b to note its cameras", || {
        noted(&b.workspace).is_some_and(|note| json(&note).as_object().unwrap().keys().eq(&of_b))
    });
    let ended_before = causes(&a).len();

    nats.stop();
    wait_for_link(&[&a, &b], 0.0);
    let outage = Instant::now();
    b.stop();
    let b = b.take_workspace().start(&fleet.config("b", ""));
    drop(c);
    std::thread::sleep(PAST_EXPIRY.saturating_sub(outage.elapsed()));
    assert_eq!(
        wait_for_split([&a, &b], [2; 2]),
        [of_a.clone(), of_b.clone()]
    );
    let stored = api(&b, "events?types=stream_up&limit=2");
    assert!(
        stored["events"]
            .as_array()
            .unwrap()
            .iter()
            .all(|one| one["node"] == "b")
    );
    assert!(api(&a, "fleet")["trouble"].is_string());

    nats.start();
    let after = timed("after NATS is back, one owner each", || {
        wait_for_split([&a, &b], [3; 2])
    });
    assert!(of_a.is_subset(&after[0]) && of_b.is_subset(&after[1]));

    let camera = of_a.first().unwrap();
    let latest = || {
        select(&a.messages(), camera, "frame")
            .pop()
            .unwrap()
            .clone()
    };
    let old = latest();
    nats.stop();
    nats.lose_all_data();
    wait_for_link(&[&a, &b], 0.0);
    nats.start();
    wait_for_link(&[&a, &b], 1.0);
    wait_until("new leases", || {
        a.metric("sightd_fleet_cameras_unowned", "") == 0.0
    });
    assert_eq!(wait_for_split([&a, &b], [3; 2]), after);
    assert_eq!(causes(&a).len(), ended_before);
    wait_until("a frame of the new lease", || {
        latest()["leased"].as_str() > old["leased"].as_str()
    });
}

#[test]
fn a_node_that_is_cut_off_alone_watches_on_under_leases_that_show_it_stale() {
    let (nats, camera) = (Broker::nats(false), Camera::start(64, 48));
    let relay = Relay::to_address(nats.address);
    let mut fleet = FleetConfig::new(&[&nats], 4);
    fleet.url = camera.url();
    let a = fleet.start("a");
    fleet.nats = fleet
        .nats
        .replace(&nats.address.to_string(), &relay.address.to_string());
    let b = fleet.start("b");
    let before = wait_for_split([&a, &b], [2; 2]);

    relay.close();
    wait_for_split([&a], [4]);
    assert_eq!(watched(&b), before[1]);
    let twice = before[1].first().unwrap();
    a.wait_for_frames(twice, 1);
    b.wait_for_frames(twice, 1);
    let of_b = leases(&b, twice).pop();
    wait_until("a's later lease", || leases(&a, twice).pop() > of_b);

    relay.cut();
    timed("after a node's link is back, no double owner", || {
        wait_until("b to let go", || causes(&b).len() >= 2);
    });
    assert_eq!(wait_for_split([&a, &b], [2; 2]), before);
}

/// The node `b` knows only the address of the server that is lost, and has to learn of the others.
fn assert_outlives_a_server(is_leader: bool, loss: Signal) {
    let servers = Broker::nats_cluster();
    let fleet = FleetConfig::new(&servers.each_ref(), 6);
    let [a, mut c] = fleet.start_all(["a", "c"]);
    wait_for_link(&[&a, &c], 1.0);
    let (replicas, leader) = servers[0].replicas(BUCKET);
    assert_eq!(replicas, 3);
    let is_chosen = |one: &&Broker| (Some(one.address.to_string()) == leader) == is_leader;
    let lost = servers.iter().find(is_chosen).unwrap();
    let narrow = FleetConfig::new(&[lost], 6);
    let b = narrow.start("b");
    let before = wait_for_split([&a, &b, &c], [2; 3]);
    wait_until("a to know the owners", || {
        a.metric("sightd_fleet_cameras_unowned", "") == 0.0
            && api(&a, "fleet")["nodes"][1]["cameras"] == 2
    });
    let leases = api(&a, "fleet/cameras");

    let logged = b.log().len();
    lost.signal(loss);
    wait_until("b to notice", || {
        b.log()[logged..].contains("keeps its cameras")
    });
    timed("after losing a server, in touch again", || {
        wait_for_link(&[&a, &b, &c], 1.0)
    });
    std::thread::sleep(PAST_EXPIRY);
    wait_for_link(&[&a], 1.0);
    assert_eq!(api(&a, "fleet/cameras"), leases);
    assert_eq!([&a, &b, &c].map(watched), before);
    succeeds(&mut a.workspace.command("fleet status"));

    c.stop();
    wait_for_split([&a, &b], [3; 2]);
}

#[test]
fn a_leading_nats_server_that_dies_moves_no_camera() {
    assert_outlives_a_server(true, Signal::KILL);
}

/// A hung server is the hard case: the other servers' clocks keep running, and its clients get no
/// disconnect.
#[test]
fn a_following_nats_server_that_hangs_moves_no_camera() {
    assert_outlives_a_server(false, Signal::STOP);
}

#[test]
fn a_host_that_dies_with_the_leading_nats_server_loses_its_cameras_to_the_others() {
    let servers = Broker::nats_cluster();
    let fleet = FleetConfig::new(&servers.each_ref(), 6);
    let [a, b, c] = fleet.start_all(["a", "b", "c"]);
    wait_for_split([&a, &b, &c], [2; 3]);
    let leader = servers[0].replicas(BUCKET).1;
    let is_leader = |one: &&Broker| Some(one.address.to_string()) == leader;
    servers.iter().find(is_leader).unwrap().signal(Signal::KILL);
    drop(c);
    timed(
        "after losing a node and the leading server, all analysed",
        || wait_for_split([&a, &b], [3; 2]),
    );
}

#[test]
fn a_bucket_that_is_deleted_is_made_again_and_no_camera_moves() {
    let servers = Broker::nats_cluster();
    let fleet = FleetConfig::new(&servers.each_ref(), 4);
    let [a, b] = fleet.start_all(["a", "b"]);
    let before = wait_for_split([&a, &b], [2; 2]);
    let made = || (a.log() + &b.log()).matches("made the fleet's").count();
    let (times, ended) = (made(), causes(&a).len());
    servers[0].with_jetstream(async |jetstream| jetstream.delete_stream(BUCKET).await.unwrap());
    wait_until("a new bucket", || made() > times);
    wait_for_link(&[&a, &b], 1.0);
    wait_until("new leases", || {
        a.metric("sightd_fleet_cameras_unowned", "") == 0.0
    });
    assert_eq!(servers[0].replicas(BUCKET).0, 3);
    assert_eq!(wait_for_split([&a, &b], [2; 2]), before);
    assert_eq!(causes(&a).len(), ended);
}

#[test]
fn a_bucket_that_is_purged_behind_the_nodes_back_is_read_again() {
    let nats = Broker::nats(false);
    let fleet = FleetConfig::new(&[&nats], 4);
    let made = |max_age| {
        nats.with_jetstream(async |jetstream| {
            let config = jetstream::stream::Config {
                name: BUCKET.into(),
                subjects: vec!["$KV.sightd.>".into()],
                max_messages_per_subject: 1,
                max_age,
                ..Default::default()
            };
            jetstream.create_or_update_stream(config).await.unwrap();
        });
    };
    made(Duration::from_secs(600));
    let workspace = Workspace::new("cpu");
    workspace.configure(&fleet.config("a", ""));
    assert!(fails(&mut workspace.command("check")).contains("has a time limit"));

    made(Duration::ZERO);
    let [a, mut b] = fleet.start_all(["a", "b"]);
    wait_for_split([&a, &b], [2; 2]);
    nats.with_jetstream(async |jetstream| {
        let bucket = jetstream.get_stream(BUCKET).await.unwrap();
        bucket.purge().filter("$KV.sightd.camera.>").await.unwrap();
    });
    b.stop();
    wait_for_split([&a], [4]);
}
