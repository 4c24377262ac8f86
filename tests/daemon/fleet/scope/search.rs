//! Search across a fleet.

use super::*;
use crate::search::{search_table, write_visits};

/// With one camera for each node that has search, and that search's table for each seed.
fn site(nats: &Broker) -> (Site, [String; 2]) {
    let mut site = Site::new(nats, 2);
    write_visits(&site.video.path("red.mkv"), "red");
    site.fleet.url = site.video.path("red.mkv").display().to_string();
    let tables = [0, 1].map(|seed| search_table(&site.video, seed));
    (site, tables)
}

/// Waits for a result of the node `name`.
fn result_of(node: &Daemon, name: &str) -> Value {
    wait_until("search", || api(node, "search/status")["ready"] == true);
    wait_for("a track", || {
        let found = api(node, "search?text=red&limit=200&scope=fleet");
        list(&found, "results")
            .iter()
            .find(|one| one["node"] == name)
            .cloned()
    })
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn any_node_searches_all_that_have_its_model_and_names_the_others() {
    let nats = logins::nats_with_permissions(logins::documented_permissions());
    let (site, [search, other_model]) = site(&nats);
    let config = |node, search| site.fleet.config(node, search);
    let [a, b] = ["a", "b"].map(|node| Workspace::new("cpu").start(&config(node, &search)));
    wait_for_split([&a, &b], [1; 2]);
    let (near, far) = (result_of(&a, "a"), result_of(&a, "b"));
    let local = api(&a, "search?text=red&limit=200");
    assert!(list(&local, "results").iter().all(|one| one["node"] == "a"));

    let thumbnail = far["thumbnail"].as_str().unwrap();
    decode(&a.bytes(thumbnail));
    let events = json(&a.bytes(far["events"].as_str().unwrap()));
    let event = list(&events, "events").last().unwrap();
    assert_eq!(event["track_uuid"], far["track_uuid"]);
    for id in [&event["id"], &far["track_uuid"]] {
        let like = format!("search?limit=200&like={}", id.as_str().unwrap());
        assert_eq!(refusal(&a, &format!("/api/v1/{like}")).0, 404);
        let found = ask(&a, &format!("{like}&scope=fleet"));
        let has = |track: &Value| {
            let mut results = list(&found, "results").iter();
            results.any(|one| one["track_uuid"] == track["track_uuid"])
        };
        assert!(has(&near) && !has(&far));
    }

    let everywhere = "search?text=red&limit=200&scope=fleet";
    for (table, reason) in [
        (&other_model[..], "different models"),
        ("", "search is off"),
    ] {
        assert!(b.reload(&config("b", table)));
        let found = ask_until(&a, everywhere, &["b:failed"]);
        assert!(
            found["missing"][0]["detail"]
                .as_str()
                .unwrap()
                .contains(reason),
            "{found}"
        );
        let results = list(&found, "results");
        assert!(!results.is_empty() && results.iter().all(|one| one["node"] == "a"));
    }

    assert!(b.reload(&config("b", &search)));
    ask(&a, everywhere);
    signal(&b, Signal::STOP);
    let found = api(&a, everywhere);
    assert!(found["missing"][0]["node"] == "b" && !list(&found, "results").is_empty());
    let (status, text) = refusal(&a, thumbnail);
    assert!(status == 503 && text.contains("node b"), "{text}");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn without_a_secret_texts_cross_the_fleet_and_pictures_and_their_embeddings_do_not() {
    let nats = logins::nats_with_permissions(logins::documented_permissions());
    let (mut site, [search, _]) = site(&nats);
    site.fleet.sinks += &search;
    let [a, b] = ["a", "b"].map(|node| site.start_with_secret(node, None));
    wait_for_split([&a, &b], [1; 2]);
    let (near, far) = (result_of(&a, "a"), result_of(&a, "b"));
    assert_eq!(refusal(&a, far["thumbnail"].as_str().unwrap()).0, 503);
    let like = format!(
        "search?scope=fleet&like={}",
        near["track_uuid"].as_str().unwrap()
    );
    assert_eq!(missing(&api(&a, &like)), ["b:secret"]);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_node_whose_own_store_has_failed_gives_the_others_thumbnails() {
    let nats = Broker::nats(false);
    let (site, [search, _]) = site(&nats);
    let unusable = Workspace::new("cpu");
    unusable.write("state/search", "a file in the folder's place");
    let a = unusable.start(&site.fleet.config("a", &search));
    let b = Workspace::new("cpu").start(&site.fleet.config("b", &search));
    wait_for_split([&a, &b], [1; 2]);
    a.wait_for_log(&["cannot use the search store"]);
    let far = result_of(&b, "b");
    decode(&a.bytes(&format!(
        "{}?scope=fleet",
        far["thumbnail"].as_str().unwrap()
    )));
}
