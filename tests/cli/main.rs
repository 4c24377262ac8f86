//! The commands that end by themselves, run as a user runs them.

#[path = "../support/mod.rs"]
mod support;

mod analyze;
mod attributes;
mod bench;
mod check;
mod crops;
mod damaged;
mod detect;
mod events;
mod health;
mod hub;
mod idle;
mod image_models;
mod libraries;
mod motion;
mod op;
mod pets;
mod picture;
mod track;
mod usage;
