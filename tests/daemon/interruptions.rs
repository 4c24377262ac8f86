//! What outages, gaps, reloads and failed detector runs do to tracks, stays and counts.
