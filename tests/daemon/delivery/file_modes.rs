//! Other users cannot read the files that hold events, whatever the umask.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::busy_workspace;
use crate::rig::Workspace;
use crate::support::{sightd_after, succeeds, wait_until};

fn sightd_without_umask() -> Command {
    sightd_after("umask 0")
}

fn write_world_readable(workspace: &Workspace, name: &str, text: &str) {
    workspace.write(name, text);
    fs::set_permissions(workspace.path(name), Permissions::from_mode(0o644)).unwrap();
}

#[track_caller]
fn assert_modes(workspace: &Workspace, expected: &[(&str, u32)]) {
    for (name, mode) in expected {
        let found = workspace
            .path(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777;
        assert_eq!(found, *mode, "{name} has mode {found:o}");
    }
}

#[test]
fn json_lines_files_are_closed_to_other_users_when_new_old_or_rotated() {
    let (workspace, gate) = busy_workspace(0);
    // Over a quarter of `max_megabytes`, so the first line rotates it.
    write_world_readable(&workspace, "old.jsonl", &"{}\n".repeat(100_000));
    write_world_readable(&workspace, "old.jsonl.1", "{}\n");
    let sinks = "[sinks.new]\nkind = 'jsonl'\npath = 'logs/new.jsonl'\n\
                 [sinks.old]\nkind = 'jsonl'\npath = 'old.jsonl'\nmax_megabytes = 1\n";
    let mut daemon = workspace.start_with(&format!("{gate}{sinks}"), &mut sightd_without_umask());
    wait_until("a rotation", || {
        daemon.workspace.path("old.jsonl.2").exists()
    });
    daemon.stop();
    let expected = [
        ("logs", 0o750),
        ("logs/new.jsonl", 0o640),
        ("old.jsonl", 0o640),
        ("old.jsonl.1", 0o640),
        ("old.jsonl.2", 0o640),
    ];
    assert_modes(&daemon.workspace, &expected);
}

#[test]
fn the_files_that_analyze_writes_are_closed_to_other_users() {
    let (workspace, _) = busy_workspace(0);
    write_world_readable(&workspace, "old.jsonl", "");
    for outputs in ["--out new.jsonl --annotate marked.mp4", "--out old.jsonl"] {
        let mut command = sightd_without_umask();
        command
            .current_dir(workspace.path(""))
            .args(["analyze", "--backend", "cpu", "short.mkv"]);
        succeeds(command.args(outputs.split(' ')));
    }
    let expected = ["new.jsonl", "old.jsonl", "marked.mp4"].map(|name| (name, 0o640));
    assert_modes(&workspace, &expected);
}
