//! Writes a body of `multipart/form-data` (RFC 7578).

use uuid::Uuid;

pub struct Form {
    boundary: Uuid,
    body: Vec<u8>,
}

impl Default for Form {
    fn default() -> Self {
        Self {
            boundary: Uuid::now_v7(),
            body: Vec::new(),
        }
    }
}

impl Form {
    /// Adds a part, which is a file if it has a `file_name`. The names are not escaped.
    pub fn add(&mut self, name: &str, file_name: Option<&str>, media_type: &str, content: &[u8]) {
        let file = file_name.map(|file| format!("; filename=\"{file}\""));
        let head = format!(
            "--{}\r\nContent-Disposition: form-data; name=\"{name}\"{}\r\n\
             Content-Type: {media_type}\r\n\r\n",
            self.boundary,
            file.unwrap_or_default()
        );
        self.body.extend(head.as_bytes());
        self.body.extend(content);
        self.body.extend(b"\r\n");
    }

    /// The `Content-Type` and the body.
    pub fn finish(mut self) -> (String, Vec<u8>) {
        let boundary = self.boundary;
        self.body.extend(format!("--{boundary}--\r\n").as_bytes());
        (
            format!("multipart/form-data; boundary={boundary}"),
            self.body,
        )
    }
}
