//! Cameras on loopback whose every byte a test can change.

pub mod http;
pub mod login;
pub mod rtsp;
pub mod video;

/// A request's first line and headers.
#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub target: String,
    lines: Vec<String>,
}

impl Request {
    pub fn read(input: impl std::io::BufRead) -> Option<Self> {
        let lines = crate::support::read_head(input);
        let mut words = lines.first()?.split(' ').map(str::to_owned);
        Some(Self {
            method: words.next()?,
            target: words.next()?,
            lines: lines[1..].to_vec(),
        })
    }

    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        let mut values = self
            .lines
            .iter()
            .filter_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let value = values.next().unwrap_or_default();
        assert_eq!(values.next(), None, "{name} is repeated");
        value
    }
}
