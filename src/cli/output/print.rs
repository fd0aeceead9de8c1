//! Short results on stdout, and notices on stderr.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::Serialize;

pub fn line(text: &str) -> Result<()> {
    forgive_closed_pipe(writeln!(io::stdout(), "{text}"))
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn forgive_closed_pipe(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// Unlike `eprintln!`, it survives a closed stderr.
pub fn notice(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape(&text.to_string()));
}

/// Keeps users' text from moving the cursor, breaking a line or reversing what follows.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let steers_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || steers_layout {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    aligned(std::iter::once(headings.map(String::from)).chain(rows))
}

/// Labels with their values beside them.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    aligned(fields.into_iter().map(|(label, value)| [label.into(), value]))
}

pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".into() } else { items.join(", ") }
}

/// A state or kind, spelled as in JSON.
pub fn word(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().into()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn yes_or_no(answer: bool) -> String {
    if answer { "yes" } else { "no" }.into()
}

fn aligned<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
