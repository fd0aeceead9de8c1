/** A cluster's nodes and regions, for the overview. */

import { get, ifAllowed } from "./api.js";
import { h } from "./dom.js";
import { count, visible } from "./format.js";
import { badge, card, table } from "./parts.js";

const ROWS = 50;

/**
 * Null unless the token may list them.
 * @returns {Promise<Cluster | null>}
 */
export async function loadCluster() {
  /** @type {[ClusterNode[], Region[]] | null} */
  const lists = await ifAllowed(Promise.all([get("nodes"), get("regions")]));
  return lists && { nodes: lists[0], regions: lists[1] };
}

/** @param {ClusterNode} node */
const title = ({ name, http_url }) =>
  http_url && /^https?:\/\//.test(http_url)
    ? h("a", { href: http_url }, visible(name))
    : visible(name);

/** @param {{ fault: string | null }} part */
const health = ({ fault }) => (fault ? badge(visible(fault), "bad") : badge("ok", "good"));

/**
 * @param {Cluster} cluster
 * @param {string[]} silent The nodes that did not answer.
 */
export function clusterCards({ nodes, regions }, silent) {
  /** @param {ClusterNode} node */
  const own = ({ name }) => regions.filter((region) => region.node === name);
  /** @param {ClusterNode} node */
  const topics = (node) => own(node).reduce((sum, region) => sum + region.topics, 0);
  /** @param {ClusterNode} node */
  const state = (node) => (silent.includes(node.name) ? badge("silent", "bad") : health(node));
  const failedFirst = [...regions].sort((a, b) => Number(!a.fault) - Number(!b.fault));
  const shown = `${ROWS} of ${count(regions.length)} regions. The command line lists them all.`;
  return h(
    "div.pair",
    {},
    card(
      "Nodes",
      null,
      table(nodes, [
        ["Node", title],
        ["Health", state],
        ["Regions", (node) => count(own(node).length), "number"],
        ["Topics", (node) => count(topics(node)), "number"],
      ]),
    ),
    card(
      "Regions",
      null,
      table(failedFirst.slice(0, ROWS), [
        ["Region", (region) => region.name],
        ["Node", (region) => visible(region.node ?? "–")],
        ["Health", health],
        ["Topics", (region) => count(region.topics), "number"],
      ]),
      regions.length > ROWS && h("p.footer", {}, shown),
    ),
  );
}
