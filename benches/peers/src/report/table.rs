//! Markdown tables of medians, ranges and ratios.

use std::fmt::{Display, Formatter, Result};

use super::figure;
use super::targets::{Outcome, ROWS, Row};
use crate::results::{Results, Samples};
use crate::systems::Contestant;

pub struct Tables<'a>(pub &'a Results);

impl Display for Tables<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let results = self.0;
        let version = |who: Contestant| {
            let version = results.versions.get(&who).map_or("not measured", String::as_str);
            format!("{} {version}", who.title())
        };
        writeln!(out, "{}. {}.", Contestant::DURABLE.map(version).join(", "), results.machine)?;
        writeln!(out, "Cells are medians, with ranges. A ratio above 1 is in BraidMQ's favour.")?;
        self.durable(out)?;
        self.unsynced(out)?;
        if !results.limits.is_empty() {
            header(out, ["Limit", "Measured"])?;
        }
        for (limit, samples) in &results.limits {
            let (title, unit) = limit.title();
            line(out, [format!("{title}, {unit}"), spread(samples)])?;
        }
        results.failures.iter().try_for_each(|failure| writeln!(out, "\nFailed: {failure}"))
    }
}

impl Tables<'_> {
    fn durable(&self, out: &mut Formatter) -> Result {
        let names = Contestant::DURABLE.map(Contestant::title);
        header(out, [&["Workload"], &names[..], &["Ratio", "Target", "Result"]].concat())?;
        for row in self.rows(&Contestant::DURABLE) {
            let verdicts = row.verdicts(self.0);
            let reached: Vec<_> = verdicts.iter().filter_map(|it| it.reached.as_deref()).collect();
            let targets: Vec<_> = verdicts.iter().map(|it| it.target.as_str()).collect();
            let result = match verdicts.iter().map(|it| it.outcome).min() {
                Some(Outcome::Met) => "met",
                Some(Outcome::Missed) => "**missed**",
                _ => "open",
            };
            let judged = [reached.join("; "), targets.join("; "), result.into()];
            line(out, self.cells(row, &Contestant::DURABLE).into_iter().chain(judged))?;
        }
        Ok(())
    }

    fn unsynced(&self, out: &mut Formatter) -> Result {
        let columns = [&[Contestant::Braidmq], &Contestant::UNSYNCED[..]].concat();
        let rows = self.rows(&Contestant::UNSYNCED);
        if !rows.is_empty() {
            header(out, ["Workload"].into_iter().chain(columns.iter().map(|who| who.title())))?;
        }
        rows.into_iter().try_for_each(|row| line(out, self.cells(row, &columns)))
    }

    /// Those in which any of `contestants` was measured.
    fn rows(&self, contestants: &[Contestant]) -> Vec<&'static Row> {
        let is_measured =
            |row: &&Row| contestants.iter().any(|&who| row.samples(self.0, who).is_some());
        ROWS.iter().filter(is_measured).collect()
    }

    fn cells(&self, row: &Row, contestants: &[Contestant]) -> Vec<String> {
        let cell = |&who: &Contestant| match row.samples(self.0, who) {
            Some(samples) => spread(samples),
            None if row.workload.is_none_or(|it| it.includes(who)) => "not measured".into(),
            None => String::new(),
        };
        let title = format!("{}, {}", row.title, row.metric.unit());
        [title].into_iter().chain(contestants.iter().map(cell)).collect()
    }
}

fn spread(samples: &Samples) -> String {
    let [low, median, high] = [0.0, 0.5, 1.0].map(|share| figure(samples.quantile(share)));
    if samples.len() > 1 { format!("{median} ({low}–{high})") } else { median }
}

fn header<'a>(out: &mut Formatter, titles: impl IntoIterator<Item = &'a str>) -> Result {
    let titles = Vec::from_iter(titles);
    writeln!(out, "\n| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()))
}

fn line(out: &mut Formatter, cells: impl IntoIterator<Item = String>) -> Result {
    writeln!(out, "| {} |", Vec::from_iter(cells).join(" | "))
}
