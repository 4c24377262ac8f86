//! Cameras on loopback whose every byte a test can change.

pub mod http;
pub mod login;
pub mod onvif;
pub mod rtsp;
pub mod video;

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub target: String,
    lines: Vec<String>,
    /// Only the HTTP camera reads it.
    pub body: String,
}

impl Request {
    pub fn read(input: impl std::io::BufRead) -> Option<Self> {
        let lines = crate::support::read_head(input);
        let mut words = lines.first()?.split(' ').map(str::to_owned);
        Some(Self {
            method: words.next()?,
            target: words.next()?,
            lines: lines[1..].to_vec(),
            body: String::new(),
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
