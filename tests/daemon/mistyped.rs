//! However an address is mistyped, and wherever it is put, its password shows nowhere.

use crate::relay::ClosedPort;
use crate::rig::{SINK, Workspace, stream};
use crate::support::{fails, sightd, wait_until};

/// In lower case, as a host name would be printed.
const CANARY: &str = "zq7canary";

/// Addresses of `closed`, where `scheme` is the correct spelling.
fn addresses(scheme: &str, closed: &ClosedPort) -> Vec<String> {
    let url = closed.url();
    let host = url.split('/').nth(2).unwrap();
    let starts = [
        "", "//", "://", "S://", "S//", "S:/", "S:", "S:///", "S;//", "S ://", "S: //", "S:\\\\",
        "Sx://", "S://S://",
    ];
    let endings = [
        "admin:PASS@HOST/x",
        "admin: PASS @HOST/x",
        "HOST/user=admin&password=PASS",
        "HOST/x?user=admin&pwd=PASS",
        "HOST/user=admin_password=PASS_channel=1.sdp",
        "127.0.0.1&password=PASS",
        "admin%3APASS%40HOST/x",
        "admin:PASS",
    ];
    let mut all: Vec<_> = starts
        .iter()
        .flat_map(|start| endings.map(|ending| format!("{start}{ending}")))
        .collect();
    all.extend(
        [
            "127.0.0.1/user=admin&password=PASS",
            "127.0.0.1/PASS",
            "S//127.0.0.1/PASS",
        ]
        .map(String::from),
    );
    let fill = |text: &String| {
        text.replace("PASS", CANARY)
            .replace("HOST", host)
            .replace('S', scheme)
    };
    all.iter().map(fill).collect()
}

#[track_caller]
fn assert_hidden(text: &str) {
    let leaks: Vec<_> = text.lines().filter(|line| line.contains(CANARY)).collect();
    assert!(leaks.is_empty(), "{}", leaks.join("\n"));
}

fn check(workspace: &Workspace) -> String {
    let output = workspace.command("check").output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn a_mistyped_address_shows_its_password_nowhere() {
    let closed = ClosedPort::new();
    let cameras = addresses("rtsp", &closed);
    let streams = cameras
        .iter()
        .enumerate()
        .map(|(index, url)| stream(&format!("s{index}"), url));
    let config = format!("{SINK}{}", streams.collect::<String>());
    let workspace = Workspace::new("cpu");
    workspace.configure(&config);
    assert_hidden(&check(&workspace));

    // The address as a key, a name, a value of another key, or in a line that does not parse.
    let misplaced = [
        "[streams.N]\nurl = URL",
        "[streams.N]\nurl = \"URL",
        "[streams.N]\nURL",
        "[streams.N]\nurl = 'x'\n'URL' = 1",
        "[streams.N]\nurl = 'x'\ntransport = 'URL'",
        "[streams.N]\nurl = 'x'\ndetectors = ['URL']",
        "[streams.N]\nurl = 'x'\npassword_file = 'URL'",
        "[streams.'URL']\nurl = 'x'",
        "[streams.'URL'\nurl = 'x'",
        "[streams]\n'URL' = 1",
    ];
    let mut files = 0;
    for text in misplaced {
        for url in [
            "rtsp//admin:PASS@127.0.0.1/x",
            "127.0.0.1/user=admin&password=PASS",
        ] {
            let name = format!("file{files}");
            let text = text
                .replace('N', &name)
                .replace("URL", &url.replace("PASS", CANARY));
            workspace.write(&format!("conf.d/{name}.toml"), &text);
            files += 1;
        }
    }
    let report = check(&workspace);
    assert_hidden(&report);
    assert!(
        (0..files).all(|file| report.contains(&format!("file{file}.toml:"))),
        "{report}"
    );

    let mut daemon = workspace.start_with(&config, sightd().args(["--log", "debug"]));
    wait_until("every stream to be down", || {
        let messages = daemon.messages();
        let is_down = |index| messages.iter().any(|m| m["stream"] == format!("s{index}"));
        (0..cameras.len()).all(is_down)
    });
    assert!(!daemon.reload(&config));
    for path in ["/metrics", "/api/v1/streams", "/api/v1/events?limit=1000"] {
        assert_hidden(&daemon.get(path));
    }
    daemon.stop();
    assert_hidden(&daemon.log());
    let state = daemon.workspace.path("state").read_dir().unwrap();
    let written = state
        .map(|entry| entry.unwrap().path())
        .chain([daemon.workspace.path("log.jsonl")]);
    for file in written.filter(|path| path.is_file()) {
        assert_hidden(&String::from_utf8_lossy(&std::fs::read(file).unwrap()));
    }
    for url in cameras.iter().step_by(7) {
        assert_hidden(&fails(sightd().args(["analyze", url])));
    }
}

#[test]
fn a_mistyped_address_of_a_sink_or_a_fleet_shows_its_password_nowhere() {
    let closed = ClosedPort::new();
    let mut daemon = Workspace::new("cpu").start("");
    let gate = stream("gate", "missing.mp4");
    for (kind, scheme) in [("webhook", "http"), ("mqtt", "mqtt"), ("nats", "nats")] {
        for url in addresses(scheme, &closed) {
            let _ = daemon.reload(&format!("{gate}[sinks.a]\nkind = '{kind}'\nurl = '{url}'"));
        }
    }
    assert_hidden(&daemon.get("/metrics"));
    daemon.stop();
    assert_hidden(&daemon.log());
    for url in addresses("nats", &closed).iter().step_by(5) {
        daemon
            .workspace
            .configure(&format!("[fleet]\nurl = '{url}'"));
        assert_hidden(&check(&daemon.workspace));
    }
}
