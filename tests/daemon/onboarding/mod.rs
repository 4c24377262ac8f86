//! Getting cameras to run: `sightd reload`, `sightd cameras import` and the connection test.

mod connection_test;
mod import;
mod reload;

use crate::rig::Workspace;

const TOKEN: &str = "admin-token-of-the-test";

fn with_admin_token() -> Workspace {
    let mut workspace = Workspace::new("cpu");
    workspace.write("admin.token", TOKEN);
    workspace.server_keys = "admin_token_file = 'admin.token'";
    workspace
}
