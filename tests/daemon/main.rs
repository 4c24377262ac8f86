//! `sightd run`, as a process with cameras, signals and sinks around it.

#[path = "../support/mod.rs"]
mod support;

mod api;
mod cuda;
mod end_to_end;
mod overload;
mod passwords;
mod relay;
mod reload;
mod rig;
mod soak;
mod steady;
mod systemd;
