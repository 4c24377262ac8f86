//! The commands that end by themselves, run as a user runs them.

#[path = "../support/mod.rs"]
mod support;

mod analyze;
mod check;
mod detect;
mod health;
mod op;
mod pets;
mod track;
mod usage;
