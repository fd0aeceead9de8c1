//! The durable modes' medians as bars, in a panel for each workload.

use std::fmt::{Display, Formatter, Result};

use super::figure;
use super::targets::{ROWS, Row};
use crate::results::{Metric, Results};
use crate::systems::Contestant;
use crate::workloads::Workload;

const PANELS: [(Workload, Metric); 8] = [
    (Workload::Bulk, Metric::ThousandsPerSecond),
    (Workload::BulkKib, Metric::MegabytesPerSecond),
    (Workload::Topics, Metric::ThousandsPerSecond),
    (Workload::Singles, Metric::ThousandsPerSecond),
    (Workload::Consume, Metric::ThousandsPerSecond),
    (Workload::Queue, Metric::ThousandsPerSecond),
    (Workload::Latency, Metric::P50Micros),
    (Workload::EndToEnd, Metric::P99Micros),
];

const MARGIN: usize = 24;
const HEADING_HEIGHT: usize = 88;
const PANEL_WIDTH: usize = 416;
const PANEL_HEIGHT: usize = 140;
const LINE_HEIGHT: usize = 21;
const LABEL_WIDTH: f64 = 72.0;
const LONGEST_BAR: f64 = 264.0;

/// It brings its own background, so it reads on a page of either colour.
const STYLE: &str = "
text { font: 13px system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #1f2328 }
.heading { font-size: 18px } .heading, .title, .ours text { font-weight: 600 }
.note { font-size: 12px; fill: #59636e }
.page { fill: #fff; stroke: #d1d9e0 } g > rect { fill: #a5aeb8 } .ours > rect { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d } g > rect { fill: #59636e } .ours > rect { fill: #4493f8 }
}
";

pub struct Chart<'a>(pub &'a Results);

impl Display for Chart<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let is_drawn = |row: &&Row| {
            row.workload.is_some_and(|workload| PANELS.contains(&(workload, row.metric)))
                && row.samples(self.0, Contestant::Braidmq).is_some()
        };
        let rows: Vec<_> = ROWS.iter().filter(is_drawn).collect();
        let width = MARGIN + 2 * PANEL_WIDTH;
        let height = HEADING_HEIGHT + rows.len().div_ceil(2) * PANEL_HEIGHT;
        let heading = "BraidMQ and its peers, each syncing to disk before it confirms";
        let machine = self.0.machine.replace('&', "&amp;").replace('<', "&lt;");
        writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img">
<title>{heading}</title>
<style>{STYLE}</style>
<rect class="page" x="0.5" y="0.5" width="{}" height="{}" rx="8"/>
<text class="heading" x="{MARGIN}" y="36">{heading}</text>
<text class="note" x="{MARGIN}" y="56">Medians. 4 × 1,000 is four connections that each send 1,000 and wait. {machine}.</text>"#,
            width - 1,
            height - 1,
        )?;
        for (nth, row) in rows.into_iter().enumerate() {
            let (x, y) = (MARGIN + nth % 2 * PANEL_WIDTH, HEADING_HEIGHT + nth / 2 * PANEL_HEIGHT);
            writeln!(out, r#"<g transform="translate({x} {y})">"#)?;
            self.panel(out, row)?;
            writeln!(out, "</g>")?;
        }
        writeln!(out, "</svg>")
    }
}

impl Chart<'_> {
    fn panel(&self, out: &mut Formatter, row: &Row) -> Result {
        let unit = match row.metric {
            Metric::ThousandsPerSecond => "Thousand messages a second",
            other => other.unit(),
        };
        let better = if row.metric.is_rate() { "higher" } else { "lower" };
        writeln!(out, r#"<text class="title" y="6">{}</text>"#, row.title)?;
        writeln!(out, r#"<text class="note" y="23">{unit}; {better} is better</text>"#)?;

        let median = |who| Some((who, row.samples(self.0, who)?.median()));
        let bars: Vec<_> = Contestant::DURABLE.into_iter().filter_map(median).collect();
        let highest = bars.iter().map(|&(_, value)| value).fold(0.0, f64::max);
        for (nth, (who, value)) in bars.into_iter().enumerate() {
            let class = if who == Contestant::Braidmq { "ours" } else { "peer" };
            let length = (LONGEST_BAR * value / highest).max(1.0);
            writeln!(
                out,
                r#"<g class="{class}" transform="translate(0 {})"><text y="12">{}</text><rect x="{LABEL_WIDTH}" width="{length:.1}" height="15" rx="2"/><text x="{:.1}" y="12">{}</text></g>"#,
                33 + nth * LINE_HEIGHT,
                who.title(),
                LABEL_WIDTH + length + 6.0,
                figure(value),
            )?;
        }
        Ok(())
    }
}
