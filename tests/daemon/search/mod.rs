//! `[search]` and `/api/v1/search`, from the cameras on. Most tests use a tiny model, whose
//! embedding is a crop's mean colour.

mod storage;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::evidence::marks::decode;
use crate::rig::{Daemon, Workspace, stream};
use crate::support::image_models::colour_embedder_with;
use crate::support::{clip, fails, test_data, wait_for, wait_until};

/// Writes video in which a square of `colour` crosses a grey picture every 7 s, as a new track.
/// Its frame rate is low, since views are shed while a busy machine falls behind with the frames.
pub fn write_visits(path: &Path, colour: &str) {
    let graph = format!(
        "color=gray:s=160x120:r=4:d=42[scene];color={colour}:s=40x40:r=4:d=42[square];\
         [scene][square]overlay=mod(t\\,7)*36-45:60"
    );
    clip::write_drawn(path, &graph);
}

/// The table `[search]`, with the tiny model of this `seed`, which it writes.
pub fn search_table(workspace: &Workspace, seed: u32) -> String {
    let model = colour_embedder_with(&workspace.path(""), seed);
    format!("[search]\nenabled = true\nmodel = {model:?}\n")
}

/// A workspace, its streams `red` and `blue`, and its `[search]`.
fn site() -> (Workspace, String, String) {
    let workspace = Workspace::new("cpu");
    let streams = ["red", "blue"].map(|colour| {
        write_visits(&workspace.path(&format!("{colour}.mkv")), colour);
        stream(colour, &format!("{colour}.mkv"))
    });
    let search = search_table(&workspace, 0);
    (workspace, streams.concat(), search)
}

fn get(daemon: &Daemon, path: &str) -> Value {
    serde_json::from_str(&daemon.get(path)).unwrap()
}

fn find(daemon: &Daemon, query: &str) -> Vec<Value> {
    let response = get(daemon, &format!("/api/v1/search?{query}"));
    response["results"].as_array().unwrap().clone()
}

fn wait_until_ready(daemon: &Daemon) {
    wait_until("search", || {
        get(daemon, "/api/v1/search/status")["ready"] == true
    });
}

fn wait_for_tracks(daemon: &Daemon, stream: &str, count: usize) {
    wait_until_ready(daemon);
    let query = format!("text=anything&stream={stream}");
    wait_until("tracks", || find(daemon, &query).len() >= count);
}

fn text<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap()
}

fn uuids(results: &[Value]) -> BTreeSet<String> {
    results
        .iter()
        .map(|one| text(one, "track_uuid").into())
        .collect()
}

#[track_caller]
fn assert_refused(daemon: &Daemon, query: &str, status: u16, words: &str) {
    let (found, body) = daemon.open(&format!("/api/v1/search?{query}"), "");
    let body = std::io::read_to_string(body).unwrap();
    assert!(
        found == status && body.contains(words),
        "{query}: {found} {body}"
    );
}

#[test]
fn search_is_off_by_default_and_leaves_no_file() {
    let daemon = Workspace::new("cpu")
        .with_ball()
        .start(&stream("a", "ball.mkv"));
    daemon.wait_for_an_object("a");
    assert_refused(&daemon, "text=ball", 409, "`enabled = true` in [search]");
    assert_refused(
        &daemon,
        &format!("like={}", uuid::Uuid::nil()),
        409,
        "search is off",
    );
    let off = json!({"enabled": false, "ready": false, "tracks": 0});
    assert_eq!(get(&daemon, "/api/v1/search/status"), off);
    assert!(!daemon.workspace.path("state/search").exists());
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn tracks_are_found_by_text_and_by_example_and_lead_to_their_events() {
    let (workspace, streams, search) = site();
    let daemon = workspace.start(&(streams + &search));
    wait_for_tracks(&daemon, "red", 2);
    wait_for_tracks(&daemon, "blue", 2);
    assert!(daemon.reload(&search));
    let started = || get(&daemon, "/api/v1/events?types=track_started")["events"].clone();
    let all = wait_for("the last embeddings", || {
        let before = find(&daemon, "text=red&limit=200");
        std::thread::sleep(std::time::Duration::from_secs(1));
        (find(&daemon, "text=red&limit=200") == before).then_some(before)
    });
    assert_eq!(uuids(&all).len(), all.len());
    assert!(uuids(&all).is_subset(&uuids(started().as_array().unwrap())));
    assert!(all.is_sorted_by(|a, b| a["score"].as_f64() >= b["score"].as_f64()));

    for (colour, channel) in [("red", 0), ("blue", 2)] {
        let found = find(&daemon, &format!("text=a+{colour}+square&limit=2"));
        assert_eq!([&found[0]["stream"], &found[1]["stream"]], [colour; 2]);
        let (best, thumbnail) = (
            &found[0],
            decode(&daemon.bytes(text(&found[0], "thumbnail"))),
        );
        let middle = thumbnail.get_pixel(thumbnail.width() / 2, thumbnail.height() / 2);
        assert!(middle[channel] > 200 && middle[1] < 60, "{middle:?}");

        let events = get(&daemon, text(best, "events"));
        let event = events["events"].as_array().unwrap().last().unwrap();
        for key in ["stream", "track", "track_uuid", "label"] {
            assert_eq!(event[key], best[key]);
        }
        let like = find(&daemon, &format!("limit=200&like={}", text(event, "id")));
        assert_eq!(like[0]["stream"], colour);
        assert!(like.len() == all.len() - 1 && !uuids(&like).contains(text(best, "track_uuid")));
        assert_eq!(
            find(
                &daemon,
                &format!("limit=200&like={}", text(best, "track_uuid"))
            ),
            like
        );
    }

    let count = |filter: &str| find(&daemon, &format!("text=red&limit=200&{filter}")).len();
    assert_eq!(
        find(&daemon, "text=red&stream=blue&limit=1")[0]["stream"],
        "blue"
    );
    assert_eq!(
        count("stream=red,blue&label=car,Motion&since=&scope=fleet"),
        all.len()
    );
    assert_eq!(count("label=car") + count("stream=%27+OR+1"), 0);
    let latest = all.iter().map(|one| text(one, "time")).max().unwrap();
    let [later, earlier] = ["since", "until"].map(|key| count(&format!("{key}={latest}")));
    assert!(later >= 1 && earlier >= 1 && later + earlier == all.len());
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_wrong_query_is_refused_with_its_reason() {
    let (workspace, streams, search) = site();
    let daemon = workspace.start(&format!("{streams}{search}labels = ['car']"));
    daemon.wait_for_log(&["search.labels: unknown label `car`"]);
    let [of_stream, of_track] = ["stream_up", "track_ended"].map(|kind| {
        wait_for(kind, || {
            let page = get(&daemon, &format!("/api/v1/events?types={kind}"));
            page["events"][0]["id"].as_str().map(str::to_owned)
        })
    });
    wait_until_ready(&daemon);
    assert!(find(&daemon, "text=red").is_empty());
    for (query, status, words) in [
        ("", 400, "give `text`"),
        ("text=", 400, "empty"),
        ("text=+%20", 400, "empty"),
        (&format!("text={}", "a".repeat(1001)), 400, "too long"),
        (&format!("text={}", "red+".repeat(40)), 400, "too long"),
        (&format!("text=red&like={of_track}"), 400, "not both"),
        ("like=17", 400, "`track_uuid`"),
        ("text=red&limit=201", 400, "limit"),
        ("text=red&since=noon", 400, "since"),
        ("text=red&camera=a", 400, "camera"),
        (&format!("like={}", uuid::Uuid::nil()), 404, "no event"),
        (&format!("like={of_stream}"), 422, "not about a track"),
        (&format!("like={of_track}"), 422, "no embedding"),
    ] {
        assert_refused(&daemon, query, status, words);
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn reloads_turn_search_on_and_off_and_change_its_model() {
    let (workspace, streams, search) = site();
    let other_model = search_table(&workspace, 1);
    let daemon = workspace.start(&streams);
    assert!(daemon.reload(&(streams.clone() + &search)));
    wait_for_tracks(&daemon, "red", 1);
    let earlier = uuids(&find(&daemon, "text=red"));

    assert!(daemon.reload(&(streams.clone() + &other_model)));
    wait_for_tracks(&daemon, "red", 2);
    assert!(daemon.reload(&other_model));
    let later = uuids(&find(&daemon, "text=red&limit=200"));
    assert!(daemon.reload(&streams));
    assert_refused(&daemon, "text=red", 409, "search is off");

    assert!(daemon.reload(&search));
    wait_until_ready(&daemon);
    let found = uuids(&find(&daemon, "text=red&limit=200"));
    // A track that lasted over the change of model has the later model's embedding.
    assert!(found.is_disjoint(&later) && found.union(&later).count() >= earlier.len());
    let like_later = format!("like={}", later.first().unwrap());
    assert_refused(&daemon, &like_later, 409, "different models");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn the_text_model_is_needed_only_for_a_search_by_text() {
    let (workspace, streams, search) = site();
    let file = workspace.path("colour-embedder-0/text_model.onnx");
    let network = std::fs::read(&file).unwrap();
    std::fs::write(&file, "not a network").unwrap();
    let daemon = workspace.start(&(streams + &search));
    wait_for("a search by example", || {
        let page = get(&daemon, "/api/v1/events?types=track_started");
        let path = format!("/api/v1/search?like={}", page["events"][0]["id"].as_str()?);
        (daemon.open(&path, "").0 == 200).then_some(())
    });
    assert_refused(&daemon, "text=red", 503, "colour-embedder-0");
    std::fs::write(&file, network).unwrap();
    assert!(!find(&daemon, "text=red").is_empty());
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn check_refuses_a_model_that_gives_no_embeddings() {
    let workspace = Workspace::new("cpu");
    let model = crate::support::image_models::colour_classifier(&workspace.path(""));
    workspace.configure(&format!("[search]\nenabled = true\nmodel = {model:?}"));
    let refusal = fails(&mut workspace.command("check"));
    assert!(
        refusal.contains("search") && refusal.contains("colour-classifier"),
        "{refusal}"
    );
}

#[test]
#[ignore = "needs ONNX Runtime, the Hugging Face Hub and SIGHTD_TEST_DATA"]
fn the_built_in_model_tells_people_from_cars() {
    let workspace = Workspace::new("cpu");
    let videos = [
        ("campus", "pets/vtest.avi"),
        ("road", "clips/car-detection.mp4"),
    ];
    let streams = videos.map(|(name, file)| {
        let (original, small) = (test_data(file), workspace.path(&format!("{name}.mkv")));
        let options = "-t 20 -an -vf fps=4,scale=384:-2 -c:v libx264 -preset ultrafast -g 10";
        let input = ["-i", original.to_str().unwrap()];
        crate::support::tools::ffmpeg(&small, input.into_iter().chain(options.split(' ')));
        stream(name, &format!("{name}.mkv"))
    });
    let daemon = workspace.start(&(streams.concat() + "[search]\nenabled = true"));
    // It polls by example, since the text model would take the processor from the cameras.
    wait_until("a track", || {
        daemon.metric("sightd_search_tracks", "") > 0.0
    });
    let first = &find(&daemon, "text=anything")[0];
    for (stream, count) in [("campus", 3), ("road", 1)] {
        let query = format!("like={}&stream={stream}", text(first, "track_uuid"));
        wait_until(stream, || find(&daemon, &query).len() >= count);
    }
    for (words, stream) in [("a+person+walking", "campus"), ("a+car+from+above", "road")] {
        let best = &find(&daemon, &format!("text={words}"))[0];
        assert_eq!(best["stream"], stream, "{words}");
    }
    let person = &find(&daemon, "text=a+person+walking")[0];
    let like = find(&daemon, &format!("like={}", text(person, "track_uuid")));
    assert_eq!(like[0]["stream"], "campus");
}
