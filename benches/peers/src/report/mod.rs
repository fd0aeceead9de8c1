//! The results as Markdown tables and as a chart.

pub mod chart;
pub mod table;
mod targets;

/// Two decimals below 10 and one below 100, or else a whole number with its thousands marked.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().take_while(|&&bound| value < bound).count();
    let mut text = format!("{value:.decimals$}");
    if decimals == 0 {
        for at in (1..text.len().saturating_sub(2)).rev().step_by(3) {
            text.insert(at, ',');
        }
    }
    text
}
