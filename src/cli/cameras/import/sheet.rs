//! Reads a CSV file as spreadsheets save it: finds its separator and its header, and numbers its rows
//! as a spreadsheet shows them.

use anyhow::{Result, bail, ensure};
use encoding_rs::Encoding;

use super::columns::{self, Column};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// A title and notes may stand above the header.
const MAX_ROWS_ABOVE_HEADER: usize = 32;
/// A last row that is added to the text. A quote that is never closed swallows it.
const END_MARK: &str = "\u{4}";

pub struct Row {
    pub number: usize,
    pub cells: Vec<String>,
}

pub struct Sheet {
    /// `None` for a column that is not read.
    pub columns: Vec<Option<&'static Column>>,
    /// The headings of those.
    pub ignored: Vec<String>,
    /// Those below the header that are not blank.
    pub rows: Vec<Row>,
}

impl Sheet {
    /// A byte order mark overrides `encoding`. Bytes that are not valid in it become U+FFFD.
    pub fn read(bytes: &[u8], encoding: &'static Encoding) -> Result<Self> {
        ensure!(
            !bytes.starts_with(b"PK\x03\x04") && !bytes.starts_with(b"\xd0\xcf\x11\xe0"),
            "it is a workbook; save it as \"CSV UTF-8\""
        );
        let text = encoding
            .decode(bytes)
            .0
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        ensure!(!text.trim().is_empty(), "it is empty");
        // Excel takes the separator from such a line, and shows no row for it.
        let text = match text.split_once('\n') {
            Some((first, rest)) if first.trim_start_matches('"').starts_with("sep=") => rest,
            _ => &text,
        };
        for separator in SEPARATORS {
            let mut first_rows = rows_of(text, separator).take(MAX_ROWS_ABOVE_HEADER + 1);
            if let Some(header) = first_rows.find(|row| row.cells.iter().any(|cell| is_url(cell))) {
                return Self::below(&header, text, separator);
            }
        }
        ensure!(
            !text.contains('\0'),
            "it is not UTF-8 text; save it as \"CSV UTF-8\", or name its --encoding"
        );
        bail!("it has no header; its first row must name the columns, at least `name` and `url`")
    }

    fn below(header: &Row, text: &str, separator: char) -> Result<Self> {
        let mut text = format!("{text}\n{END_MARK}");
        // A quote counts only at the very start of a cell, and people type a space before it.
        if header.cells.iter().any(|cell| cell.starts_with(' ')) {
            text = text.replace(&format!("{separator} \""), &format!("{separator}\""));
        }
        let is_blank = |row: &Row| row.cells.iter().all(|cell| columns::trim(cell).is_empty());
        let mut rows = Vec::from_iter(rows_of(&text, separator).filter(|row| !is_blank(row)));
        if let Some(last) = rows.pop().filter(|last| last.cells != [END_MARK]) {
            bail!(
                "row {}: a quote (\") is opened, and never closed",
                last.number
            );
        }
        rows.retain(|row| row.number >= header.number);
        ensure!(rows.len() > 1, "it has no rows below its header");

        let mut headings = rows.remove(0).cells;
        while headings
            .pop_if(|last| columns::trim(last).is_empty())
            .is_some()
        {}
        let mut sheet = Self {
            columns: Vec::new(),
            ignored: Vec::new(),
            rows,
        };
        for heading in &headings {
            sheet.add_column(columns::trim(heading))?;
        }
        ensure!(
            sheet.position("name").is_some(),
            "its header has no column `name`"
        );
        Ok(sheet)
    }

    fn add_column(&mut self, heading: &str) -> Result<()> {
        let column = Column::with_heading(heading);
        match column {
            Some(Column { key, .. }) => {
                ensure!(self.position(key).is_none(), "two columns are `{key}`");
            }
            None if heading.is_empty() => {}
            None => {
                columns::check_ignorable(heading)?;
                self.ignored
                    .push(format!("{:.64}", heading.escape_debug().to_string()));
            }
        }
        self.columns.push(column);
        Ok(())
    }

    pub fn position(&self, key: &str) -> Option<usize> {
        let mut columns = self.columns.iter();
        columns.position(|column| column.is_some_and(|column| column.key == key))
    }
}

fn is_url(heading: &str) -> bool {
    Column::with_heading(heading).is_some_and(|column| column.key == "url")
}

/// `text` has LF line ends. A cell's line breaks start no row, and an empty line is one.
fn rows_of(text: &str, separator: char) -> impl Iterator<Item = Row> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator as u8)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut number = 0;
    // Valid UTF-8 in memory, with any number of cells to a row, gives no error.
    reader.into_records().flatten().map(move |record| {
        let start = record.position().map_or(0, |at| at.byte() as usize);
        let skipped = text.as_bytes()[start..]
            .iter()
            .take_while(|&&byte| byte == b'\n');
        number += skipped.count() + 1;
        Row {
            number,
            cells: record.iter().map(str::to_owned).collect(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Sheet> {
        Sheet::read(text.as_bytes(), encoding_rs::UTF_8)
    }

    #[test]
    fn rows_have_the_numbers_that_a_spreadsheet_shows() {
        let text =
            "sep=;\r\nCameras\r\n\r\nname;url;notes\r\na;u;\"two\r\nlines\"\r\n\r\n;;\r\nb;u";
        let rows = read(text).unwrap().rows;
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.number)), [4, 7]);
    }

    #[test]
    fn a_file_that_cannot_be_read_names_the_cause() {
        for (text, cause) in [
            ("\n", "empty"),
            ("PK\x03\x04", "workbook"),
            ("n\0a\0m\0e\0 \0u\0r\0l\0", "--encoding"),
            ("gate,rtsp://camera.example", "no header"),
            ("name,url\n,\n", "no rows"),
            ("url\nu", "no column `name`"),
            ("name,url,URL\na,u,u", "two columns are `url`"),
            ("name,url,notes\na,u,\"5 m\nb,u,\n", "row 2: a quote"),
            ("name,url,pasword\na,u,p", "did you mean `password`"),
            ("name,url,masks.window\na,u,p", "cannot be imported"),
        ] {
            let error = read(text).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
