//! How much of a running stream a new config replaces.

/// What a running stream must do to follow a new config. Each step includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamChange {
    None,
    /// New lines, zones, ignored regions, health conditions, clip lengths, main stream, classifiers
    /// or lease. Tracks go on.
    Rules,
    /// A new threshold, rate or label list for the same models, or a new priority. Tracks go on.
    Tuning,
    /// Other models or analysis settings, which need a new analyser. Tracks end.
    Analyser,
    /// Other source settings, which need a new connection.
    Connection,
}
