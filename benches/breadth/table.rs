//! Prints results as Markdown.

use std::collections::BTreeSet;

/// Values by the heading of their column.
pub type Figures = Vec<(String, f64)>;
/// One round of one row, or why it has no figures.
pub type Outcome = Result<Figures, String>;

pub fn figures<'a>(values: impl IntoIterator<Item = (&'a str, f64)>) -> Figures {
    values.into_iter().map(|(heading, value)| (heading.to_owned(), value)).collect()
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent / 100).min(samples.len() - 1)]
}

/// Each cell is the median of its row's rounds.
pub fn print(title: &str, rows: &[(&str, Vec<Outcome>)]) {
    let all = rows.iter().flat_map(|(_, rounds)| rounds).flatten().flatten();
    let mut seen = BTreeSet::new();
    let mut headings: Vec<_> = all.map(|(heading, _)| &**heading).collect();
    headings.retain(|heading| seen.insert(*heading));
    if headings.is_empty() {
        headings.push("Result");
    }
    println!("| {title} | {} |\n|{}", headings.join(" | "), "---|".repeat(headings.len() + 1));
    for (name, rounds) in rows {
        let cell = |heading: &&str| {
            let found = rounds.iter().flatten().flatten().filter(|(its, _)| its == heading);
            let samples: Vec<_> = found.map(|(_, value)| *value).collect();
            if samples.is_empty() { String::new() } else { number(percentile(samples, 50)) }
        };
        let cells = match rounds.iter().find_map(|round| round.as_ref().err()) {
            Some(why) => format!("{why}{}", " |".repeat(headings.len() - 1)),
            None => headings.iter().map(cell).collect::<Vec<_>>().join(" | "),
        };
        println!("| {name} | {cells} |");
    }
    println!();
}

fn number(value: f64) -> String {
    match value {
        ..0.9995 => format!("{value:.2}"),
        ..9.95 => format!("{value:.1}"),
        _ => grouped(value.round() as usize),
    }
}

/// With commas between thousands.
pub fn grouped(count: usize) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}
