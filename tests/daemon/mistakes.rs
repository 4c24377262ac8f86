//! At start, a mistake in one stream's config takes down that stream alone.

use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::tools::mkfifo;
use crate::support::{fails, wait_until};

#[track_caller]
fn assert_down(daemon: &Daemon, name: &str, cause: &str) {
    daemon.wait_for_messages(name, "stream_down", 1);
    wait_until("the state", || daemon.status(name)["state"] == "down");
    let status = daemon.status(name);
    assert_eq!(status["cause"], "config");
    let detail = status["detail"].as_str().unwrap();
    assert!(detail.contains(cause), "{name}: {detail}");
    wait_until("the log", || daemon.log().contains(detail));
    let label = format!("stream=\"{name}\"");
    assert_eq!(daemon.series("sightd_stream_up", &label), [0.0]);
    let failures = format!("cause=\"config\",{label}");
    assert_eq!(
        daemon.metric("sightd_stream_failures_total", &failures),
        1.0
    );
}

#[test]
fn each_kind_of_mistake_takes_down_its_own_stream_until_a_reload_fixes_it() {
    let workspace = Workspace::new("cpu").with_ball();
    mkfifo(&workspace.path("pipe"));
    workspace.write("broken.cu", "this is no kernel");
    let in_tables = [
        ("key", "pasword = 'x'", "unknown key `pasword`"),
        ("value", "priority = 0", "expected from 1 to 100"),
        ("detector", "detectors = ['nothing']", "unknown detector"),
        (
            "password",
            "password_file = 'missing'",
            "password_file: cannot read",
        ),
        ("pipe", "password_file = '../pipe'", "not a regular file"),
        ("rule", "lines.a.points = [[0, 0]]", "lines.a"),
        (
            "label",
            "lines.a = {points = [[0, 0], [1, 1]], labels = ['cat']}",
            "unknown label `cat`",
        ),
        ("kernel", "kernel = '../broken.cu'", "streams.kernel: "),
        (
            "same-kernel",
            "kernel = '../broken.cu'",
            "streams.same-kernel: ",
        ),
        ("syntax", "username = viewer", "syntax.toml:3: "),
        ("section", "[zone.a]", "unknown key `zone`"),
        ("twice", "", "is already in"),
    ];
    for (name, mistake, _) in in_tables {
        workspace.write(
            &format!("conf.d/{name}.toml"),
            &(stream(name, "../ball.mkv") + mistake),
        );
    }
    workspace.write(
        "conf.d/heading.toml",
        "[streams.first\nurl = 'x'\n[streams.second]\nurl = 'x'",
    );
    workspace.write("conf.d/headless.toml", "url = '../ball.mkv'");
    workspace.write("conf.d/name.toml", &stream("'front door'", "../ball.mkv"));
    std::fs::write(
        workspace.path("conf.d/latin.toml"),
        b"# T\xfcr\n[streams.door]\nurl = 'x'",
    )
    .unwrap();
    mkfifo(&workspace.path("conf.d/fifo.toml"));
    let in_files = [
        ("first", "heading.toml:1: "),
        ("second", "heading.toml:1: "),
        ("headless", "unknown key `url`"),
        ("front_door", "a name may hold only"),
        ("door", "not UTF-8"),
        ("fifo", "not a regular file"),
    ];
    let causes = in_tables.map(|(name, _, cause)| (name, cause));
    let causes = [&causes[..], &in_files].concat();

    let config = [
        SINK,
        &stream("good", "ball.mkv"),
        &stream("twice", "ball.mkv"),
    ]
    .concat();
    workspace.configure(&config);
    let report = fails(&mut workspace.command("check"));
    for (_, cause) in &causes {
        assert!(report.contains(cause), "{cause} in {report}");
    }
    let daemon = workspace.start(&config);
    daemon.wait_for_frames("good", 1);
    for (name, cause) in causes {
        assert_down(&daemon, name, cause);
    }

    daemon
        .workspace
        .write("conf.d/key.toml", &stream("key", "../ball.mkv"));
    assert!(!daemon.reload(&config), "a reload is all or nothing");
    assert_down(&daemon, "key", "unknown key `pasword`");
    std::fs::remove_dir_all(daemon.workspace.path("conf.d")).unwrap();
    assert!(daemon.reload(&(config + &stream("key", "ball.mkv"))));
    daemon.wait_for_frames("key", 1);
    daemon.wait_for_frames("twice", 1);
    assert!(daemon.status("label").is_null());
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_missing_gpu_or_a_kernel_that_does_not_compile_takes_down_its_own_stream() {
    let workspace = Workspace::new("cuda").with_ball();
    workspace.write("broken.cu", "this is no kernel");
    let streams = [
        stream("good", "ball.mkv"),
        stream("gpu", "ball.mkv") + "device = 99\n",
        stream("kernel", "ball.mkv") + "kernel = 'broken.cu'\n",
    ];
    let daemon = workspace.start(&format!("{SINK}{}", streams.concat()));
    daemon.wait_for_frames("good", 1);
    assert_down(&daemon, "gpu", "GPU 99");
    assert_down(&daemon, "kernel", "broken.cu");
}

#[test]
fn a_mistake_that_reaches_beyond_streams_stops_the_start() {
    for (file, text) in [
        ("a.toml", "[defaults]\npriority = 0"),
        (
            "a.toml",
            "[streams.a]\nurl = 'x'\n[defaults]\nauth = digest",
        ),
        ("a.toml", "[sinks.a]\nkind = jsonl"),
        ("a.toml", "[sink.a]\nkind = 'jsonl'"),
        ("a.toml", "fleet.url = nats"),
        ("fleet.toml", "?"),
    ] {
        let workspace = Workspace::new("cpu");
        workspace.configure("");
        workspace.write(&format!("conf.d/{file}"), text);
        let error = fails(&mut workspace.command("run"));
        assert!(error.contains(&format!("{file}:")), "{error}");
    }
}

#[test]
fn check_lists_every_mistake_once() {
    let workspace = Workspace::new("cpu");
    let lines = [
        ("[server]", false),
        ("listen = 'nowhere'", true),
        ("lisen = 1", true),
        ("[compute]", false),
        ("backend = 'cpu'", false),
        ("[detectors.d]", false),
        ("kind = 'nothing'", true),
        ("[defaults]", false),
        ("decode = 'fast'", true),
        ("[streams.a]", false),
        ("url = 'rtmp://camera.example'", true),
        ("detectors = ['d']", false),
        ("priority = 0", true),
        ("pasword = 'x'", true),
        ("usernme = 'x'", true),
        ("[streams.a.lines.one]", false),
        ("pionts = [[0, 0], [1, 1]]", true),
        ("[streams.a.lines.two]", false),
        ("points = [[0, 0]]", true),
        ("[streams.b]", false),
        ("ulr = 'x'", true),
        ("[sinks.s]", false),
        ("kind = 'jsonl'", false),
        ("path = 'log'", false),
        ("max_fps = 'x'", true),
        ("types = []", true),
    ];
    workspace.write("sightd.toml", &lines.map(|(line, _)| line).join("\n"));
    let report = fails(
        workspace
            .command("check")
            .env("STATE_DIRECTORY", workspace.path("")),
    );
    for (index, (line, is_mistake)) in lines.into_iter().enumerate() {
        let count = report
            .matches(&format!("sightd.toml:{}: ", index + 1))
            .count();
        assert_eq!(count, usize::from(is_mistake), "{line} in {report}");
    }
}

#[test]
fn a_named_pipe_in_place_of_any_file_is_refused_at_once() {
    let mut workspace = Workspace::new("cpu");
    workspace.write("folder/other", "");
    for pipe in ["pipe", "folder/model.onnx"] {
        mkfifo(&workspace.path(pipe));
    }
    let hook = "[sinks.a]\nkind = 'webhook'\nurl = 'https://hooks.example'";
    for (server_keys, config) in [
        ("", "[defaults]\npassword_file = 'pipe'"),
        ("", "[defaults]\nkernel = 'pipe'"),
        ("", "[detectors.a]\nkind = 'cascade'\nmodel = 'pipe'"),
        ("", "[detectors.a]\nkind = 'onnx'\nmodel = 'pipe'"),
        ("", "[detectors.a]\nkind = 'onnx'\nmodel = 'folder'"),
        ("", &format!("{hook}\nca_file = 'pipe'")),
        ("", &format!("{hook}\nsecret_file = 'pipe'")),
        ("token_file = 'pipe'", ""),
        ("tls_certificate = 'pipe'\ntls_key = 'pipe'", ""),
    ] {
        workspace.server_keys = server_keys;
        workspace.configure(config);
        let error = fails(&mut workspace.command("run"));
        assert!(error.contains("not a regular file"), "{error}");
    }
}
