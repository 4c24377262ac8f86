//! Who gets pictures: by their token, and as a user of NATS.

use futures_util::StreamExt;

use super::*;

const WALL: &str = "streams?scope=fleet";

#[test]
fn a_token_without_pictures_gets_none_from_another_node() {
    let nats = Broker::nats(false);
    let site = Site::new(&nats, 1);
    let mut guarded = Workspace::new("cpu");
    guarded.server_keys = "token_file = 'all'\nevents_token_file = 'events'";
    guarded.write("all", "crocus");
    guarded.write("events", "aster");
    let b = site.fleet.start("b");
    let a = guarded.start(&site.fleet.config("a", "capacity = 0"));
    let id = crossing(&b, "b")["id"].as_str().unwrap().to_owned();
    let get = |path: &str, token: &str| {
        let bearer = format!("Authorization: Bearer {token}\r\n");
        fetch(&a, &format!("/api/v1/{path}?scope=fleet"), &bearer)
    };

    for path in [
        "streams/c0/snapshot.jpg".to_owned(),
        "streams/c0/view".to_owned(),
        format!("events/{id}/snapshot.jpg"),
        format!("events/{id}/clip.mp4"),
    ] {
        wait_until("a picture", || get(&path, "crocus").0 == 200);
        assert_eq!(get(&path, "aster").0, 403, "{path}");
    }
    for path in ["events".to_owned(), format!("events/{id}")] {
        let text = |token| {
            wait_for("the event", || {
                let text = String::from_utf8(get(&path, token).1).unwrap();
                (text.contains(&id) && text.contains("line_crossed")).then_some(text)
            })
        };
        assert!(text("crocus").contains("clip.mp4"));
        assert!(!text("aster").contains("/api/v1/"));
    }
}

/// Runs `work`, and returns the subject and the payload of each message between the nodes meanwhile.
fn overhear(nats: &Broker, work: impl FnOnce()) -> Vec<(String, Vec<u8>)> {
    nats.with_jetstream(async |jetstream| {
        let client = jetstream.client();
        let mut messages = client.subscribe("_SIGHTD.>").await.unwrap();
        // The server handles a client's messages in order, so the marker shows the subscription.
        client.publish("_SIGHTD.start", "".into()).await.unwrap();
        while messages.next().await.unwrap().subject.as_str() != "_SIGHTD.start" {}
        work();
        client.publish("_SIGHTD.end", "".into()).await.unwrap();
        let mut heard = Vec::new();
        while let Some(message) = messages.next().await
            && message.subject.as_str() != "_SIGHTD.end"
        {
            heard.push((message.subject.to_string(), message.payload.to_vec()));
        }
        heard
    })
}

fn mentions(messages: &[(String, Vec<u8>)], text: &str) -> bool {
    let has_text = |payload: &[u8]| String::from_utf8_lossy(payload).contains(text);
    messages.iter().any(|(_, payload)| has_text(payload))
}

#[test]
fn nats_can_read_nothing_of_nodes_with_a_secret_and_others_get_no_answer() {
    let nats = Broker::nats(false);
    let site = Site::new(&nats, 1);
    let b = site.fleet.start("b");
    wait_for_split([&b], [1]);
    let a = site.fleet.start("a");
    ask(&a, WALL);
    let snapshot = "/api/v1/streams/c0/snapshot.jpg?scope=fleet";
    let mut jpeg = Vec::new();
    let heard = overhear(&nats, || {
        ask(&a, WALL);
        jpeg = a.bytes(snapshot);
    });
    assert!(String::from_utf8_lossy(&jpeg).contains("JFIF"));
    assert!(heard.iter().any(|(_, payload)| payload.len() > jpeg.len()));
    for text in ["JFIF", "square.mkv", "picture"] {
        assert!(!mentions(&heard, text), "{text}");
    }
    drop(a);

    for (name, secret) in [("wrong", Some(&*SECRET.replace('0', "x"))), ("none", None)] {
        let mut other = site.start_with_secret(name, secret);
        wait_until("a refusal", || {
            missing(&api(&other, WALL)).contains(&"b:secret".to_owned())
        });
        let (status, text) = refusal(&other, snapshot);
        assert!(status == 503 && text.contains("secret_file"), "{text}");
        other.stop();
    }
}

#[test]
fn without_a_secret_lists_cross_nats_and_pictures_do_not() {
    let nats = Broker::nats(false);
    let site = Site::new(&nats, 1);
    let b = site.start_with_secret("b", None);
    wait_for_split([&b], [1]);
    let a = site.start_with_secret("a", None);
    let event = crossing(&a, "b");
    let heard = overhear(&nats, || {
        assert_eq!(ask(&a, WALL)["streams"][0]["state"], "up");
        let live = "/api/v1/streams/c0/snapshot.jpg?scope=fleet";
        for path in [live, event["clip"].as_str().unwrap()] {
            let (status, text) = refusal(&a, path);
            assert!(status == 503 && text.contains("secret_file"), "{text}");
        }
    });
    assert!(mentions(&heard, "square.mkv") && !mentions(&heard, "JFIF"));

    // A program that is no node asks for the picture, as docs/internals/fleet-protocol.md describes.
    let field = |tag: u8, text: &str| [&[tag << 3 | 2, text.len() as u8], text.as_bytes()].concat();
    let body = r#"{"stream":"c0","form":{"jpeg":{}}}"#;
    let request = [vec![0], field(1, "id"), field(3, "picture"), field(4, body)].concat();
    let reply = nats.with_jetstream(async |jetstream| {
        let request = async_nats::Request::new()
            .inbox("_SIGHTD.sightd.reply.test".into())
            .payload(request.into());
        let client = jetstream.client();
        let reply = client.send_request("_SIGHTD.sightd.node.b", request).await;
        String::from_utf8_lossy(&reply.unwrap().payload).into_owned()
    });
    assert!(reply.contains("only sealed"), "{reply}");
}

#[test]
fn with_the_released_permissions_leases_work_and_the_missing_one_is_named() {
    let released = r#"permissions {
        publish: [
            "$KV.sightd.>", "$JS.FC.KV_sightd.>", "$JS.API.STREAM.*.KV_sightd", "$JS.API.STREAM.MSG.GET.KV_sightd",
            "$JS.API.CONSUMER.*.KV_sightd", "$JS.API.CONSUMER.*.KV_sightd.>"
        ]
        subscribe: "_INBOX.>"
    }"#;
    let nats = logins::nats_with_permissions(released);
    let site = Site::new(&nats, 2);
    let [a, mut b] = site.fleet.start_all(["a", "b"]);
    wait_for_split([&a, &b], [1; 2]);
    let wall = ask_until(&a, WALL, &["b:permission"]);
    let subjects = "_SIGHTD.sightd.>";
    assert!(wall["missing"][0]["detail"].to_string().contains(subjects));
    assert!(api(&a, "fleet")["warnings"].to_string().contains(subjects));
    wait_for_link(&[&a, &b], 1.0);

    nats.change_config(released, logins::documented_permissions());
    ask(&a, WALL);
    assert_eq!(a.log().matches(subjects).count(), 1);
    assert!(causes(&a).iter().all(|cause| cause == "handed_over"));
    b.stop();
    wait_for_split([&a], [2]);
}
