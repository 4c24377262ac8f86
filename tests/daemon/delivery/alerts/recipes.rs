//! The recipes of docs/guide/alerts.md, against mocks that follow each service's documentation.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::brokers::{Post, WebhookServer};
use crate::evidence::marks::{decode, workspace};
use crate::rig::stream;
use crate::support::{fails, succeeds, wait_until};

const GUIDE: &str = include_str!("../../../../docs/guide/alerts.md");
/// A line's name with what is special in JSON, in a header, in a template and in a chat.
const LINE: &str = r#"Tür "1" \ <!channel> @everyone {{ 7 }} &"#;

/// What a service shows of a message that it accepts.
#[derive(Debug)]
struct Shown {
    text: String,
    picture: Option<Picture>,
}

#[derive(Debug)]
enum Picture {
    File(Vec<u8>),
    Link(String),
}

type Service = fn(&Post) -> Option<Shown>;

fn text_of(value: &Value, limit: usize) -> Option<String> {
    let text = value.as_str()?;
    (1..=limit)
        .contains(&text.chars().count())
        .then(|| text.to_owned())
}

/// An incoming webhook takes JSON. `<` starts a mention or a link in `text`, a section has up to
/// 3,000 characters, and an image block needs `image_url` and `alt_text`.
fn slack(post: &Post) -> Option<Shown> {
    let message: Value = serde_json::from_slice(&post.body).ok()?;
    if post.headers["content-type"] != "application/json"
        || text_of(&message["text"], 4000)?.contains('<')
    {
        return None;
    }
    let (mut text, mut picture) = (None, None);
    for block in message["blocks"].as_array()? {
        match block["type"].as_str()? {
            "section" if block["text"]["type"] == "plain_text" => {
                text = text_of(&block["text"]["text"], 3000)
            }
            "image" => {
                text_of(&block["alt_text"], 2000)?;
                picture = Some(Picture::Link(text_of(&block["image_url"], 3000)?));
            }
            _ => return None,
        }
    }
    Some(Shown {
        text: text?,
        picture,
    })
}

/// Execute Webhook takes JSON, or a form with `payload_json` and `files[n]`, each with a file name.
/// `content` has up to 2,000 characters, and its mentions notify unless `allowed_mentions` says no.
fn discord(post: &Post) -> Option<Shown> {
    let media_type = post.headers["content-type"].as_str();
    let mut parts = match media_type.strip_prefix("multipart/form-data; boundary=") {
        Some(boundary) => form_parts(&post.body, boundary)?,
        None if media_type == "application/json" => {
            [("payload_json".into(), post.body.clone())].into()
        }
        None => return None,
    };
    let message: Value = serde_json::from_slice(&parts.remove("payload_json")?).ok()?;
    if message["allowed_mentions"]["parse"] != json!([])
        || parts.keys().any(|name| !name.starts_with("files["))
    {
        return None;
    }
    Some(Shown {
        text: text_of(&message["content"], 2000)?,
        picture: parts.remove("files[0]").map(Picture::File),
    })
}

fn form_parts(body: &[u8], boundary: &str) -> Option<BTreeMap<String, Vec<u8>>> {
    // As Latin-1, each byte is one character.
    let text: String = body.iter().map(|&byte| char::from(byte)).collect();
    let inner = text.strip_prefix(&format!("--{boundary}\r\n"))?;
    let inner = inner.strip_suffix(&format!("\r\n--{boundary}--\r\n"))?;
    let part = |part: &str| {
        let (head, content) = part.split_once("\r\n\r\n")?;
        let name = head
            .strip_prefix("Content-Disposition: form-data; name=\"")?
            .split('"')
            .next()?;
        let is_valid = head.contains("; filename=\"") == name.starts_with("files[");
        is_valid.then(|| (name.to_owned(), content.chars().map(|c| c as u8).collect()))
    };
    inner
        .split(&format!("\r\n--{boundary}\r\n"))
        .map(part)
        .collect()
}

/// The body is the message, unless it has a `Filename`, is over 4,096 bytes or is not UTF-8. It is
/// then an attachment, and the message is in the header `Message`.
fn ntfy(post: &Post) -> Option<Shown> {
    post.headers.get("title")?;
    let text = String::from_utf8(post.body.clone()).ok();
    Some(
        match text.filter(|text| text.len() <= 4096 && !post.headers.contains_key("filename")) {
            Some(text) => Shown {
                text,
                picture: None,
            },
            None => Shown {
                text: post.headers.get("message")?.clone(),
                picture: Some(Picture::File(post.body.clone())),
            },
        },
    )
}

/// The guide's sink for a service, pointed at its mock.
fn recipe(heading: &str, origin: &str, mock: &WebhookServer) -> String {
    let (_, section) = GUIDE.split_once(&format!("### {heading}\n")).unwrap();
    let block = section
        .split("```")
        .nth(1)
        .unwrap()
        .strip_prefix("toml")
        .unwrap();
    assert!(block.contains(origin));
    block
        .replace(origin, &format!("http://{}", mock.address))
        .replace("sinks.chat", &format!("sinks.{heading}"))
}

#[test]
fn slack_discord_and_ntfy_show_the_text_and_the_picture() {
    let services: [(&str, &str, Service); 3] = [
        ("Slack", "https://hooks.slack.com", slack),
        ("Discord", "https://discord.com", discord),
        ("ntfy", "https://ntfy.sh", ntfy),
    ];
    let mut config = format!(
        "{}lines.'{LINE}'.points = [[0.5, 0], [0.5, 1]]\n{}\
         [alerts.door]\ntypes = ['line_crossed', 'stream_down']\ncooldown_seconds = 3600\n\
         to = ['Slack', 'Discord', 'ntfy']\n",
        stream("gate", "square.mkv"),
        stream("lost", "missing.mkv")
    );
    let mocks = services.map(|(name, origin, service)| {
        let mock = WebhookServer::replying(move |post| service(post).map_or(400, |_| 200).into());
        config += &recipe(name, origin, &mock);
        (name, service, mock)
    });
    let daemon = workspace().start(&config);
    for (_, _, mock) in &mocks {
        wait_until("two alerts", || mock.posts().len() >= 2);
    }
    succeeds(&mut daemon.workspace.command("alerts test door"));

    for (name, service, mock) in &mocks {
        let posts = mock.posts();
        let shown = posts.iter().map(|post| service(post).expect(name));
        let widths = shown.map(|Shown { text, picture }| {
            let jpeg = picture.map(|picture| match picture {
                Picture::File(jpeg) => jpeg,
                Picture::Link(url) => {
                    daemon.bytes(url.strip_prefix("https://sightd.example").unwrap())
                }
            });
            (text, jpeg.map(|jpeg| decode(&jpeg).width()))
        });
        let mut found: Vec<_> = widths.collect();
        found.sort();
        let expected = [
            ("Test: gate: person entered zone".into(), Some(320)),
            (format!("gate: motion crossed {LINE} (in)"), Some(192)),
            (
                format!(
                    "lost: the camera went down ({})",
                    daemon.status("lost")["cause"].as_str().unwrap()
                ),
                None,
            ),
        ];
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn a_test_that_a_sink_refuses_fails_and_says_why() {
    let mock = WebhookServer::start(|_| 404);
    let workspace = workspace();
    let sink = recipe("Discord", "https://discord.com", &mock);
    workspace.configure(&format!("[alerts.door]\nto = ['Discord']\n{sink}"));
    let report = fails(&mut workspace.command("alerts test door"));
    assert!(
        report.contains("FAILED  Discord: it answers 404") && !report.contains("TOKEN"),
        "{report}"
    );
    assert!(fails(&mut workspace.command("alerts test dor")).contains("did you mean `door`?"));
}
