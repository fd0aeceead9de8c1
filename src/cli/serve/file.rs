//! The `--config` file.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use braidmq::text::without_mark;
use toml::{Table, Value};

use super::settings::{self, Setting, Settings};

pub fn apply(path: &Path, config: &mut Settings) -> Result<()> {
    let bytes = std::fs::read(path)?;
    let unmarked = without_mark(&bytes)?;
    let text = str::from_utf8(unmarked).map_err(|cause| {
        let line = unmarked[..cause.valid_up_to()].split(|byte| *byte == b'\n').count();
        anyhow!("line {line} is not UTF-8; save the file as UTF-8")
    })?;
    apply_text(text, config)
}

fn apply_text(text: &str, config: &mut Settings) -> Result<()> {
    let table: Table = text.parse().map_err(|error| syntax_error(text, &error))?;
    let mut seen = HashSet::new();
    for (key, value) in &table {
        let setting = find(key)?;
        ensure!(seen.insert(setting.name), "{} is set twice; remove one", setting.name);
        (setting.apply)(config, &as_flag_value(value)).with_context(|| key.clone())?;
    }
    Ok(())
}

fn syntax_error(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let number = before.split('\n').count();
    // Word processors and web pages bring these in, and they look like the plain ones.
    let is_lookalike =
        |c: &char| !c.is_ascii() && (c.is_whitespace() || "‘’“”\u{200b}".contains(*c));
    let lookalike = text.lines().nth(number - 1).and_then(|line| line.chars().find(is_lookalike));
    let advice =
        lookalike.map(|c| format!("; it has {}, not a plain space or quote", c.escape_unicode()));
    anyhow!("line {number} is not valid TOML: {}{}", error.message(), advice.unwrap_or_default())
}

/// Takes `data_dir` as well as `data-dir`, and suggests in the spelling that the file uses.
fn find(key: &str) -> Result<&'static Setting> {
    let name = key.replace('_', "-");
    let likeness = |setting: &Setting| strsim::jaro_winkler(&name.to_lowercase(), setting.name);
    let nearest = settings::all().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let nearest = nearest.context("there are no settings")?;
    if nearest.name != name {
        let known = nearest.name.replace('-', if key.contains('_') { "_" } else { "-" });
        bail!("{key:?} is not a setting; the nearest is {known:?}");
    }
    Ok(nearest)
}

/// The text that the same setting would have as a flag.
fn as_flag_value(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_flag_value).collect::<Vec<_>>().join(","),
        Value::Table(table) => pairs(table).join(","),
        other => other.to_string(),
    }
}

/// TOML reads `retention.ms = 1` as nested tables; this joins the name again.
fn pairs(table: &Table) -> Vec<String> {
    let flatten = |(name, value): (&String, &Value)| match value {
        Value::Table(inner) => pairs(inner).iter().map(|pair| format!("{name}.{pair}")).collect(),
        value => vec![format!("{name}={}", as_flag_value(value))],
    };
    table.iter().flat_map(flatten).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::serve::settings::{SETTINGS, defaults};

    const SAMPLE: &str = include_str!("../../../packaging/braidmq.toml");

    #[test]
    fn the_sample_shows_every_setting_with_its_default() {
        assert!(SAMPLE.parse::<Table>().unwrap().is_empty(), "as it stands, it must set nothing");

        let lines = SAMPLE.lines().filter_map(|line| line.strip_prefix('#'));
        let lines: Vec<_> = lines.filter(|line| line.starts_with(char::is_alphabetic)).collect();
        let mut config = defaults();
        apply_text(&lines.join("\n"), &mut config).unwrap();
        for Setting { name, show, .. } in SETTINGS {
            let is_shown = lines.iter().any(|line| line.starts_with(&format!("{name} = ")));
            assert!(is_shown, "packaging/braidmq.toml lacks {name}");
            // That default depends on the machine.
            if *name != "threads" {
                assert_eq!(show(&config), show(&defaults()), "{name}");
            }
        }
    }
}
