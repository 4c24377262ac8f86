//! `sightd run`, as a process with cameras, signals and sinks around it.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod api;
mod basic_auth;
mod brokers;
mod cameras;
mod crowds;
mod cuda;
mod delivery;
mod devices;
mod end_to_end;
mod evidence;
mod fleet;
mod interruptions;
mod limits;
mod mistakes;
mod mistyped;
mod monitoring;
mod overload;
mod passwords;
mod pictures;
mod relay;
mod reload;
mod rig;
mod search;
mod soak;
mod steady;
mod storage;
mod systemd;
