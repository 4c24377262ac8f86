//! `sightd cameras import`. Its cameras are at a closed port on loopback.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use gstreamer_rtsp_server::gst_rtsp::RTSPAuthMethod;
use serde_json::Value;

use crate::passwords::{PASSWORD, camera};
use crate::relay::ClosedPort;
use crate::rig::{Daemon, Workspace, stream};
use crate::support::{fails, succeeds};
use crate::writes::writable;

fn import(workspace: &Workspace, csv: impl AsRef<[u8]>, options: &str) -> Command {
    let path = workspace.path("cameras.csv");
    std::fs::write(&path, csv).unwrap();
    let mut command = workspace.command("cameras import");
    command.arg(path).args(options.split_whitespace());
    command
}

fn names(daemon: &Daemon) -> Vec<String> {
    let streams: Vec<Value> = serde_json::from_str(&daemon.get("/api/v1/streams")).unwrap();
    let names = streams
        .iter()
        .map(|one| one["name"].as_str().unwrap().to_owned());
    names.collect()
}

#[test]
fn each_way_of_saving_a_list_gives_the_same_cameras() {
    let workspace = Workspace::new("cpu");
    workspace.configure("");
    let toml =
        |csv: &[u8], options| succeeds(import(&workspace, csv, options).args(["--out", "-"]));
    let clean = "name,url,password,detect,threshold,enabled\n\
                 Büro,rtsp://127.0.0.1/1,007,\"person,car\",0.45,true\n\
                 yard,rtsp://127.0.0.1/2,,,,false\n";
    let expected = toml(clean.as_bytes(), "");
    let tables: toml::Table = expected.parse().unwrap();
    let meant = toml::toml! {
        [streams."Büro"]
        url = "rtsp://127.0.0.1/1"
        password = "007"
        detect = ["person", "car"]
        threshold = 0.45
        enabled = true
        [streams.yard]
        url = "rtsp://127.0.0.1/2"
        enabled = false
    };
    assert_eq!(tables, meant);

    let german = "sep=;\r\nKameras;;\r\n\r\n Name ;URL;Ort;Password;Detect;Threshold;Enabled;;\r\n\
                  Büro;rtsp://127.0.0.1/1;\"Tür;\r\nlinks\";007;person, car;0,45;WAHR;;\r\n;;;;\r\n\
                  yard;rtsp://127.0.0.1/2;;;;;FALSCH";
    let unicode_text = format!("\u{feff}{}", german[7..].replace(';', "\t"));
    let utf16 = Vec::from_iter(unicode_text.encode_utf16().flat_map(u16::to_le_bytes));
    let ansi = encoding_rs::WINDOWS_1252.encode(german).0;
    let typed = clean.replace(',', ", ").replace('\n', "\r");
    assert_eq!(toml(format!("\u{feff}{german}").as_bytes(), ""), expected);
    assert_eq!(toml(&utf16, ""), expected);
    assert_eq!(toml(&ansi, "--encoding windows-1252"), expected);
    assert_eq!(toml(typed.as_bytes(), ""), expected);
    let error = fails(&mut import(&workspace, ansi, ""));
    assert!(error.contains("row 4: name: it is not UTF-8"), "{error}");
    let inventory = "Name,URL,Model\ngate,rtsp://127.0.0.1/1,Dome 4\n";
    let error = fails(&mut import(&workspace, inventory, ""));
    assert!(error.contains("the camera's model, rename it"), "{error}");
}

#[test]
fn every_mistake_is_reported_by_its_row_and_nothing_is_imported() {
    let port = ClosedPort::new();
    let (url, login) = (port.url(), port.url().replace("://", "://viewer:canary@"));
    let csv = format!(
        "name,url,password,rotate,priority,evidence_url,detect\n\
         good,{url}1,canary\n\
         \n\
         good,{url}2\n\
         twin,{login}1\n\
         dock,{url}3\n\
         old-twin,{url}4,,,,{url}0\n\
         front gate,{url}5\n\
         ,{url}6\n\
         typo,rtsp:/viewer:canary@camera\n\
         word,canary\n\
         both,{url}7,,45,canary\n\
         shifted,{url}8,canary,,,,,canary\n\
         space,{url}9,canary \n\
         {login}10,swapped\n\
         label,{url}11,,,,,canary\n\
         late,{url}12,,,,,{login}\n"
    );
    let config = stream("dock", &format!("{url}0"));
    let daemon = writable().start(&config);
    let offline = Workspace::new("cpu");
    offline.configure(&config);
    for workspace in [&daemon.workspace, &offline] {
        let error = fails(&mut import(workspace, &csv, ""));
        let expected = [
            "row 4: name: duplicate: row 2",
            "row 5: url: duplicate: row 2",
            "row 6: name: duplicate: the camera `dock` exists, and differs in `url`",
            "row 7: evidence_url: duplicate: the camera `dock`",
            "row 8: name: a name may hold only",
            "row 9: name: it is empty",
            "row 10: url: ",
            "row 11: url: it is neither",
            "row 12: priority: expected a whole number",
            "row 12: rotate: expected 0, 90, 180 or 270",
            "row 13: it has more cells",
            "row 14: password: it starts or ends with a space",
            "row 15: name: ",
            "row 15: url: ",
            "row 16: detect: cannot use the model",
            "row 17: detect: it holds a URL",
            "error: ",
        ];
        assert_eq!(error.lines().count(), expected.len(), "{error}");
        let mut lines = error.lines().zip(expected);
        assert!(
            lines.all(|(line, start)| line.starts_with(start)),
            "{error}"
        );
        assert!(!error.contains("canary") && !workspace.path("conf.d").exists());
    }
    assert_eq!(names(&daemon), ["dock"]);
}

#[test]
fn cameras_go_through_the_api_once_and_are_replaced_only_on_request() {
    let (camera, port) = (camera(RTSPAuthMethod::Digest), ClosedPort::new());
    let mut daemon = writable().start("[defaults]\npassword = 'of-the-defaults'");
    let csv = format!(
        "name,url,username,password,priority\ngate,{},viewer,{PASSWORD},2\n",
        camera.url()
    );
    let printed = succeeds(&mut import(&daemon.workspace, &csv, "--dry-run"));
    assert!(printed.contains("would add 1 camera.") && names(&daemon).is_empty());

    assert_eq!(
        succeeds(&mut import(&daemon.workspace, &csv, "")),
        "Imported 1 camera.\n"
    );
    daemon.wait_for_frames("gate", 1);
    let longer = format!("{csv}yard,{}\n", port.url());
    let printed = succeeds(&mut import(&daemon.workspace, &longer, ""));
    assert!(printed.starts_with("Imported 1 camera, with 1 more already there."));
    assert!(printed.contains("no password in 1 row"), "{printed}");

    let changed = longer.replace(",2\n", ",3\n");
    assert!(fails(&mut import(&daemon.workspace, &changed, "")).contains("differs in `priority`"));
    let printed = succeeds(&mut import(&daemon.workspace, &changed, "--replace"));
    assert!(printed.contains("0 cameras and replaced 1"), "{printed}");
    let moved = format!("name,url\ngate,{}2\n", port.url());
    let error = fails(&mut import(&daemon.workspace, moved, "--replace"));
    assert!(error.starts_with("row 2: password: "), "{error}");
    daemon.stop();

    // The stored cameras count while no daemon runs, too.
    assert!(succeeds(&mut import(&daemon.workspace, &changed, "")).starts_with("Imported 0"));
    assert!(!daemon.workspace.path("conf.d").exists());
    let daemon = daemon.take_workspace().start("");
    assert_eq!(names(&daemon), ["gate", "yard"]);
    assert_eq!(daemon.status("gate")["priority"], 3);
}

#[test]
fn without_the_api_cameras_go_into_new_files_and_a_refused_one_is_removed() {
    let (port, workspace) = (ClosedPort::new(), Workspace::new("cpu").with_ball());
    workspace.configure("");
    let csv = format!("name,url,password\ngate,{},canary\n", port.url());
    succeeds(&mut import(&workspace, &csv, "--dry-run"));
    assert!(!workspace.path("conf.d").exists());
    let printed = succeeds(&mut import(&workspace, &csv, ""));
    assert!(printed.contains("conf.d/imported.toml") && !printed.contains("canary"));
    let first = workspace.path("conf.d/imported.toml");
    assert_eq!(
        first.metadata().unwrap().permissions().mode() & 0o777,
        0o640
    );
    let written = std::fs::read(&first).unwrap();

    let daemon = workspace.start("");
    let longer = format!("{csv}film,ball.mkv\n");
    for _ in 0..2 {
        succeeds(&mut import(&daemon.workspace, &longer, ""));
        assert_eq!(names(&daemon), ["film", "gate"]);
    }
    daemon.wait_for_frames("film", 1);

    // Only the daemon, which loads the model, can tell that this is none.
    let csv = format!(
        "name,url,detect,model\nyard,{}2,person,ball.mkv\n",
        port.url()
    );
    let error = fails(&mut import(&daemon.workspace, &csv, ""));
    assert!(error.contains("nothing was imported"), "{error}");
    assert_eq!(
        daemon.workspace.path("conf.d").read_dir().unwrap().count(),
        2
    );
    assert_eq!(std::fs::read(&first).unwrap(), written);
    assert!(daemon.get("/api/v1/reload").contains("\"accepted\":true"));
}

#[test]
fn thousands_of_rows_are_imported_in_one_step() {
    let (port, daemon) = (ClosedPort::new(), writable().start(""));
    let rows = (0..2000).map(|number| format!("c{number},{}{number},FALSE\n", port.url()));
    let csv = format!("name,url,enabled\n{}", String::from_iter(rows));
    assert_eq!(
        succeeds(&mut import(&daemon.workspace, &csv, "")),
        "Imported 2000 cameras.\n"
    );
    let config: Value = serde_json::from_str(&daemon.get("/api/v1/config")).unwrap();
    assert_eq!(config["streams"].as_array().unwrap().len(), 2000);
}
