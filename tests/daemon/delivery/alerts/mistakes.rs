//! `sightd check` on alerts and templates that are wrong.

use crate::evidence::marks::{gate, workspace};
use crate::support::{fails, succeeds};

#[test]
fn each_mistake_is_refused_with_its_line() {
    let workspace = workspace();
    let webhook = "[sinks.b]\nkind = 'webhook'\nurl = 'https://hooks.example'\n";
    for (table, line, problem) in [
        (
            "[alerts.a]\n",
            "to = ['chta']",
            "unknown sink `chta`; did you mean `chat`?",
        ),
        ("[alerts.a]\n", "zones = ['fence']", "unknown zone `fence`"),
        ("[alerts.a]\n", "lines = ['dor']", "did you mean `door`?"),
        (
            "[alerts.a]\n",
            "streams = ['gait']",
            "unknown stream `gait`",
        ),
        (
            "[alerts.a]\n",
            "schedule = { timezone = 'Europe/Berln' }",
            "did you mean `Europe/Berlin`?",
        ),
        (
            "[alerts.a.schedule]\nfrom = '1:00'\n",
            "timezone = 'Mars'",
            "unknown time zone `Mars`",
        ),
        (
            "[alerts.a]\n",
            "schedule = [{ from = '25:00', timezone = 'UTC' }]",
            "a time of day",
        ),
        (
            "[alerts.a]\n",
            "schedule = { from = '22:00' }",
            "`timezone`",
        ),
        (
            "[alerts.a]\n",
            "schedule = { days = ['mo'], timezone = 'UTC' }",
            "`mon`",
        ),
        (
            "[alerts.a]\ntypes = ['line_crossed']\n",
            "min_stay_seconds = 1",
            "has no stay",
        ),
        ("[alerts.a]\n", "types = ['frame']", "raised by an event"),
        (
            "",
            "[alerts.a]\nlabels = ['person']",
            "unknown label `person`",
        ),
        (webhook, "template = '{{ summary'", "syntax error"),
        (
            webhook,
            "template = '\"{{ sumary }}\"'",
            "did you mean `summary`?",
        ),
        (
            webhook,
            "template = '{\"text\": {{ summary }}}'",
            "not JSON",
        ),
        (
            webhook,
            "headers = { Host = 'other.example' }",
            "sets this header itself",
        ),
        (
            webhook,
            "public_url = 'sightd.example'",
            "where others reach",
        ),
    ] {
        let sink = webhook.replace("sinks.b", "sinks.chat");
        workspace.configure(&format!("{sink}{}{table}{line}\n", gate("")));
        let text = std::fs::read_to_string(workspace.path("sightd.toml")).unwrap();
        let number = text.lines().count() + 1 - line.lines().count();
        let report = fails(&mut workspace.command("check"));
        let is_it = |found: &str| {
            found.contains(&format!("sightd.toml:{number}: ")) && found.contains(problem)
        };
        assert!(report.lines().any(is_it), "{line}: {report}");
    }
}

#[test]
fn an_alert_that_cannot_be_raised_is_named_with_the_cause() {
    let workspace = workspace();
    workspace.configure(&format!(
        "{}[streams.bare]\nurl = 'rtsp://127.0.0.1:1/'\nenabled = false\n\
         [alerts.crossings]\n\
         [alerts.outages]\nstreams = ['bare']\ntypes = ['zone_left', 'stream_down']\n\
         [alerts.no-rules]\nstreams = ['bare']\n\
         [alerts.no-streams]\nstreams = ['yard-*']\n",
        gate("")
    ));
    let report = succeeds(&mut workspace.command("check"));
    let notes = report.lines().filter_map(|line| line.split_once("alert: "));
    assert_eq!(
        Vec::from_iter(notes.map(|(_, note)| note)),
        [
            "no-rules needs a line or a zone that none of its streams has",
            "no-streams matches no stream"
        ]
    );
}

#[test]
fn a_stream_with_an_error_does_not_make_its_alert_stop_the_daemon() {
    let config = format!(
        "{}[alerts.a]\nlines = ['door']\nlabels = ['motion']",
        gate("priority = 0")
    );
    let daemon = workspace().start(&config);
    crate::support::wait_until("the cause", || daemon.status("gate")["cause"] == "config");
}
