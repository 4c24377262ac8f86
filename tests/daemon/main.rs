//! `sightd run`, as a process with cameras, signals and sinks around it.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod api;
mod attributes;
mod basic_auth;
mod brokers;
mod cameras;
mod crops;
mod crowds;
mod cuda;
mod delivery;
mod devices;
mod end_to_end;
mod event_queries;
mod evidence;
mod fleet;
mod http_limits;
mod idle;
mod interruptions;
mod limits;
mod main_stream;
mod masks;
mod mistakes;
mod mistyped;
mod models;
mod monitoring;
mod onboarding;
mod overload;
mod passwords;
mod pictures;
mod relay;
mod reload;
mod rig;
mod search;
mod simulated_providers;
mod soak;
mod stalled_log;
mod steady;
mod storage;
mod systemd;
mod tuning;
mod writes;
