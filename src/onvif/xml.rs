//! Reads a device's XML by local names alone, since devices mix up the namespaces' versions.

use roxmltree::Node;

/// The longest text that is taken from a device, in characters.
const MAX_TEXT: usize = 2048;

/// The text of a message. Some devices write the `&` of a URL or a name bare, which is not XML.
pub fn repaired(bytes: &[u8]) -> String {
    const REFERENCES: [&str; 6] = ["amp;", "lt;", "gt;", "quot;", "apos;", "#"];
    let text = String::from_utf8_lossy(bytes);
    let mut parts = text.trim_matches([' ', '\r', '\n', '\0']).split('&');
    let mut repaired = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_reference = REFERENCES.iter().any(|name| part.starts_with(name));
        repaired += if is_reference { "&" } else { "&amp;" };
        repaired += part;
    }
    repaired
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// The elements called `name`, at any depth in `node`.
pub fn all<'a, 'x>(node: Node<'a, 'x>, name: &str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.descendants()
        .filter(move |inner| inner.tag_name().name() == name)
}

pub fn first<'a, 'x>(node: Node<'a, 'x>, name: &str) -> Option<Node<'a, 'x>> {
    all(node, name).next()
}

/// The text of the first element called `name`, on one line and safe to print. Empty if there is none.
pub fn text(node: Node, name: &str) -> String {
    let text = first(node, name).and_then(|element| element.text());
    printable(text.unwrap_or_default())
}

/// A control character could move a terminal's cursor, or start another row of a table.
pub fn printable(text: &str) -> String {
    let characters = text.trim().chars().take(MAX_TEXT);
    characters
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}

#[cfg(test)]
mod tests {
    use roxmltree::Document;

    use super::*;

    #[test]
    fn a_bare_ampersand_is_read_like_an_escaped_one() {
        let message = repaired(b"\r\n<a><Uri>/s?a=1&b=2&amp;c=&#51;&#10;&</Uri></a>\0");
        let document = Document::parse(&message).unwrap();
        assert_eq!(text(document.root(), "Uri"), "/s?a=1&b=2&c=3 &");
    }
}
