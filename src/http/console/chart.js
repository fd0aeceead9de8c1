/** The last minute of a page's figures, as charts. */

import { h } from "./dom.js";
import { brief } from "./format.js";
import { card } from "./parts.js";

const WINDOW_MS = 60_000;

/** @typedef {[time: number, value: number]} Point */
/** @typedef {{ time_ms: number, published?: number, delivered?: number, backlog: number, silent_nodes?: string[] }} Sample */

export class History {
  /** @type {Sample[]} */
  #samples = [];

  /** @param {Sample} sample */
  add({ time_ms, published, delivered, backlog, silent_nodes }) {
    const kept = this.#samples.filter(
      (old) => old.time_ms < time_ms && time_ms - old.time_ms < 2 * WINDOW_MS,
    );
    this.#samples = [...kept, { time_ms, published, delivered, backlog, silent_nodes }];
  }

  rates() {
    return chart("Messages a second", [
      ["published", this.#rate("published"), "series-0"],
      ["delivered", this.#rate("delivered"), "series-1"],
    ]);
  }

  backlog() {
    /** @type {Point[]} */
    const points = this.#samples.map((sample) => [sample.time_ms, sample.backlog]);
    return chart("Backlog", [["unacknowledged", points, "series-2"]]);
  }

  /**
   * @param {"published" | "delivered"} counter
   * @returns {Point[]}
   */
  #rate(counter) {
    return this.#samples.slice(1).flatMap((sample, index) => {
      const before = this.#samples[index] ?? sample;
      // The counts of a node that answers again would look like a burst.
      if (String(before.silent_nodes) !== String(sample.silent_nodes)) return [];
      // A restart or a deleted topic makes a count fall.
      const growth = Math.max(0, (sample[counter] ?? 0) - (before[counter] ?? 0));
      return [[sample.time_ms, (growth * 1000) / (sample.time_ms - before.time_ms)]];
    });
  }
}

/**
 * A round number at or above `value`.
 * @param {number} value
 */
function ceiling(value) {
  const step = 2 * 10 ** Math.floor(Math.log10(Math.max(value, 2) / 2));
  return Math.max(1, Math.ceil((value * 1.1) / step)) * step;
}

/**
 * @param {string} title
 * @param {[name: string, points: Point[], style: string][]} series
 */
function chart(title, series) {
  const all = series.flatMap(([, points]) => points);
  const top = ceiling(Math.max(0, ...all.map(([, value]) => value)));
  const now = Math.max(0, ...all.map(([time]) => time));
  const x = (/** @type {number} */ time) => 100 - ((now - time) / WINDOW_MS) * 100;

  const legend = series.map(([name, points, style]) => {
    const last = points.at(-1);
    return h(`span.legend.${style}`, {}, h("b", {}, last ? brief(last[1]) : "–"), name);
  });
  const curves = series.map(([, points, style]) => {
    const places = points.map(([time, value]) => `${x(time)} ${100 - (value / top) * 100}`);
    const line = `M${places.join("L")}`;
    const area = `${line}V100H${x(points[0]?.[0] ?? now)}Z`;
    const paths = [h("path.area", { d: area }), h("path.curve", { d: line })];
    return h(`g.${style}`, {}, points.length > 1 && paths);
  });
  const grid = [0, 50, 100].map((y) => h("line", { x1: 0, x2: 100, y1: y, y2: y }));
  const labels = (/** @type {string[]} */ texts) => texts.map((text) => h("span", {}, text));
  return card(
    title,
    legend,
    h(
      "div.chart",
      { "aria-hidden": "true" },
      h("div.values", {}, labels([top, top / 2, 0].map(brief))),
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, grid, curves),
      h("div.times", {}, labels(["1 min ago", "30 s", "now"])),
    ),
  );
}
