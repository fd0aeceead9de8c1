/** One topic: its flow, layout, holds, messages and settings. */

import { get, pathOf } from "./api.js";
import { History } from "./chart.js";
import { h } from "./dom.js";
import { age, count, counted, shortName, size, visible } from "./format.js";
import { layout } from "./layout.js";
import { messageBrowser } from "./messages.js";
import { badge, card, empty, holdBar, table } from "./parts.js";

/** @param {SubscriptionFigures} subscription */
function state({ state, paused, members }) {
  if (state !== "active") return badge(state, "warn");
  if (paused) return badge("paused", "warn");
  if (members === 0) return badge("no members", "warn");
  return badge(counted(members, "member"), "good");
}

/** @param {TopicStats} stats */
function subscriptions({ name, holds, subscriptions, stored_bytes }) {
  if (holds.length === 0) {
    const command = `braidmq consume --subscription workers -- ${shortName(name)}`;
    return empty("Nothing subscribes to this topic, so no hold keeps its data.", command);
  }
  /** @param {SubscriptionFigures} hold */
  const title = (hold) => [
    h("a", { href: `#/${pathOf(name, hold.name)}` }, visible(hold.name)),
    hold.dead_letters > 0 && badge(`${count(hold.dead_letters)} dead`, "bad"),
  ];
  const shown = `The ${holds.length} largest holds of ${count(subscriptions)}.`;
  return [
    table(holds, [
      ["Subscription", title],
      ["Kind", (hold) => hold.kind],
      ["State", state],
      ["Backlog", (hold) => count(hold.backlog), "number"],
      ["Oldest unacked", (hold) => age(hold.oldest_unacked_age_ms), "number"],
      ["Held", (hold) => size(hold.held_bytes), "number"],
      ["Of the stored data", (hold) => holdBar(hold.held_bytes, stored_bytes), "wide"],
    ]),
    subscriptions > holds.length && h("p.footer", {}, shown),
  ];
}

/** @param {Topic} topic */
function keepers({ oldest_kept_by }) {
  const names = oldest_kept_by.map(({ kind, name }) => name ?? `the ${kind.replace("_", " ")}`);
  const list = visible(names.slice(0, 3).join(", ")) + (names.length > 3 ? " and others" : "");
  return names.length > 0 && h("span.note", {}, `The oldest data is kept by ${list}`);
}

/** @param {Record<string, string>} pairs */
const settings = (pairs) =>
  h(
    "dl.settings",
    {},
    Object.entries(pairs).map(([name, value]) =>
      h("div", {}, h("dt", {}, visible(name)), h("dd", {}, visible(value))),
    ),
  );

/**
 * @param {Shell} shell
 * @param {string} name
 * @returns {Page}
 */
export function topicPage(shell, name) {
  const [path, history, messages] = [pathOf(name), new History(), messageBrowser(shell, name)];
  /** @type {[Topic, TopicStats] | undefined} */
  let loaded;

  async function refresh() {
    loaded = /** @type {[Topic, TopicStats]} */ (
      await Promise.all([get(path), get(`${path}/stats`)])
    );
    history.add(loaded[1]);
  }

  function view() {
    if (!loaded) return null;
    const [topic, stats] = loaded;
    const stored = `${counted(topic.messages, "message")} in ${size(stats.stored_bytes)}`;
    return [
      topic.node && h("p.note", {}, `Served by the node ${visible(topic.node)}`),
      h("div.pair", {}, history.rates(), history.backlog()),
      card("Subscriptions and holds", keepers(topic), subscriptions(stats)),
      card("Layout", h("span.note", {}, stored), layout(topic.segments)),
      messages.view(),
      card("Attributes", null, settings(topic.attributes)),
      Object.keys(topic.properties).length > 0 &&
        card("Properties", null, settings(topic.properties)),
    ];
  }

  return { trail: [{ name: shortName(name), path }], refresh, view, leave: messages.leave };
}
