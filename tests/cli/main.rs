//! The commands that end by themselves, run as a user runs them.

#[path = "../support/mod.rs"]
mod support;

mod analyze;
mod check;
mod detect;
mod op;
mod track;
mod usage;
