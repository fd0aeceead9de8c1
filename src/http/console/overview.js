/** The first page. The server sorts and searches, so its size is the same for any number of topics. */

import { get, pathOf } from "./api.js";
import { History } from "./chart.js";
import { clusterCards, loadCluster } from "./cluster.js";
import { h } from "./dom.js";
import { age, brief, count, shortName, size, visible } from "./format.js";
import { badge, button, card, empty, table, tiles } from "./parts.js";

const ROWS = 50;
const ORDERS = { backlog: "Backlog", recent: "Recent", stored: "Stored", name: "Name" };

// They outlive the page, for a return to it.
const history = new History();
const query = { search: "", order: "backlog", count: String(ROWS) };

/**
 * @param {Health} health
 * @param {Region[] | undefined} regions
 */
function troubles({ status }, regions) {
  if (!regions) return status === "degraded" ? ["A region has failed, or its disk is full."] : [];
  return regions
    .filter((region) => region.fault || region.disk_full)
    .map(({ name, fault }) => `Region ${name}: ${fault ?? "its disk is full"}.`);
}

/** @param {Stats} stats */
function omission({ silent_nodes = [] }) {
  if (silent_nodes.length === 0) return "Some topics did not answer in time, and are left out.";
  return `No answer came from ${visible(silent_nodes.join(", "))}, whose topics are left out.`;
}

/**
 * @param {Shell} shell
 * @returns {Page}
 */
export function overview(shell) {
  /** @type {Stats | undefined} */
  let stats;
  /** @type {Stats | undefined} */
  let earlier;
  /** @type {Health | undefined} */
  let health;
  /** @type {Cluster | null} */
  let cluster = null;

  async function refresh() {
    const asked = new URLSearchParams(query).toString();
    /** @type {[Stats, Health]} */
    const [next, probed] = await Promise.all([get(`stats?${asked}`), get("../healthz")]);
    const listed = next.silent_nodes ? await loadCluster() : null;
    if (asked !== new URLSearchParams(query).toString()) return;
    if (!stats || next.time_ms - stats.time_ms > 500) {
      earlier = stats;
      history.add(next);
    }
    [stats, health, cluster] = [next, probed, listed];
  }

  /** @param {Partial<typeof query>} change */
  const ask = (change) => shell.act(async () => void Object.assign(query, change));

  /** @param {TopicFigures} topic */
  function rate({ name, published }) {
    const before = earlier?.top.find((topic) => topic.name === name);
    if (!before || !earlier || !stats) return "–";
    const seconds = (stats.time_ms - earlier.time_ms) / 1000;
    return brief(Math.max(0, published - before.published) / seconds);
  }

  /** @param {TopicFigures} topic */
  const title = ({ name, dead_letters }) => [
    h("a", { href: `#/${pathOf(name)}` }, shortName(name)),
    dead_letters > 0 && badge(`${brief(dead_letters)} dead`, "bad"),
  ];

  /** @param {Stats} stats */
  function topics({ topics, matching, top }) {
    if (topics === 0) {
      const url = new URL("v1/topics/orders/messages", location.href);
      return empty("There are no topics yet. Publishing creates one.", `curl -d hello ${url}`);
    }
    if (matching === 0) return empty("No topic's name contains that.");
    const shown = `${top.length} of ${count(matching)} topics. Search to find the others.`;
    return [
      table(top, [
        ["Topic", title],
        ["Published/s", rate, "number"],
        ["Backlog", (topic) => count(topic.backlog), "number"],
        ["Oldest unacked", (topic) => age(topic.oldest_unacked_age_ms), "number"],
        ["Stored", (topic) => size(topic.stored_bytes), "number"],
        ["Segments", (topic) => count(topic.segments), "number"],
        ["Subscriptions", (topic) => count(topic.subscriptions), "number"],
      ]),
      matching > top.length && h("p.footer", {}, shown),
    ];
  }

  const tools = () => [
    h("input", {
      type: "search",
      placeholder: "Search  /",
      "aria-label": "Search topics",
      value: query.search,
      oninput: (event) => ask({ search: /** @type {HTMLInputElement} */ (event.target).value }),
    }),
    h("span.note", {}, "Sort by"),
    ...Object.entries(ORDERS).map(([order, label]) =>
      button(label, () => ask({ order }), query.order === order),
    ),
  ];

  function view() {
    if (!stats || !health) return null;
    return [
      h(
        "div.stack",
        {},
        troubles(health, cluster?.regions ?? health.regions).map((text) =>
          h("p.notice.bad", {}, visible(text)),
        ),
        !stats.complete && h("p.notice.warn", {}, omission(stats)),
      ),
      tiles([
        ["Topics", count(stats.topics)],
        ["Subscriptions", count(stats.subscriptions)],
        ["Members", count(stats.members)],
        ["Stored", size(stats.stored_bytes)],
        ["Dead letters", count(stats.dead_letters)],
      ]),
      h("div.pair", {}, history.rates(), history.backlog()),
      card("Topics", tools(), topics(stats)),
      cluster && clusterCards(cluster, stats.silent_nodes ?? []),
    ];
  }

  return { trail: [], refresh, view };
}
