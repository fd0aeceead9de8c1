import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { start } from "./support.js";

const MARKUP = `<img src=x onerror="document.title='run'">'&amp;`;
const lines = (count) => Array.from({ length: count }, (_, n) => `k${n}:value-${n}\n`).join("");

test("an empty server says how to begin, and needs no other host", async (t) => {
  const { page, base, api, open, sees, picture } = await start(t);
  const origins = new Set();
  page.on("request", (request) => origins.add(new URL(request.url()).origin));
  await open();
  await sees(`curl -d hello ${base}/v1/topics/orders/messages`);
  await picture("empty");
  await api("POST topics/orders/messages", "hello");
  await page.getByRole("link", { name: "orders" }).click();
  await sees("Nothing subscribes to this topic");
  await picture("empty-topic");
  assert.deepEqual([...origins], [base]);
});

test("the keyboard alone finds a topic, reads it and pauses a subscription", async (t) => {
  const { page, api, cli, open, sees, reach, picture } = await start(t);
  await api("POST topics/orders/lines?key_separator=:", lines(30));
  await api("PUT topics/other");
  cli("consume", "orders", "--subscription=billing", "--count=0");
  await open();
  await sees("other", "Topics");
  await page.keyboard.press("/");
  await page.keyboard.type("ord");
  await page.getByRole("link", { name: "other" }).waitFor({ state: "detached" });
  await reach("orders");
  await reach("Oldest");
  await sees("value-24", "Messages");
  await reach("Next page");
  await sees("value-29", "Messages");
  await reach("billing");
  await sees("It has no members, so nothing reads its 30 messages");
  await reach("Pause");
  await sees("braidmq subscription resume");
  await picture("paused");
  const { paused, backlog } = await api("GET topics/orders/subscriptions/billing");
  assert.deepEqual({ paused, backlog }, { paused: true, backlog: 30 });
  await page.waitForFunction(() => document.activeElement.textContent === "Resume");
});

test("a topic shows its layout, charts, live messages and members' shares", async (t) => {
  const { page, api, background, open, sees, picture } = await start(t, { colorScheme: "dark" });
  await api("POST topics/orders/lines?key_separator=:", lines(500));
  await api("POST topics/orders/split", { segment: 0 });
  await api("POST topics/orders/split", { segment: 2 });
  for (const name of ["one", "two"]) {
    background("consume", "orders", "--subscription=billing", `--name=${name}`);
  }
  await open("topics/orders");
  await page.getByRole("img", { name: "3 active and 2 sealed segments" }).waitFor();
  const widths = await page
    .locator(".layout .active rect")
    .evaluateAll((all) => all.map((rect) => rect.getAttribute("width")));
  assert.deepEqual(widths, ["50%", "25%", "25%"]);

  const following = page.waitForResponse(/\/tail$/);
  await page.getByRole("button", { name: "Live" }).click();
  await following;
  await page.locator(".series-0 .curve").waitFor({ state: "attached" });
  await api("POST topics/orders/lines?key_separator=:", `${lines(100)}last:fresh`);
  await sees("value-", "Messages");
  await page.waitForFunction(() =>
    /[ML][-\d.]+ \d\d?(\.|L|$)/.test(document.querySelector(".series-0 .curve").getAttribute("d")),
  );
  await picture("topic-dark");

  await sees("2 members");
  await page.getByRole("link", { name: "billing" }).click();
  await sees("It has no backlog");
  assert.equal(await page.getByRole("img", { name: "Its key hashes" }).count(), 2);
  await picture("members-dark");
  await page.setViewportSize({ width: 380, height: 700 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380);
  await picture("narrow");
});

test("dead letters are shown, redriven, and purged only when confirmed", async (t) => {
  const { page, api, open, sees, reach, picture } = await start(t);
  const path = "topics/jobs/subscriptions/mail";
  const fail = async () => {
    const [{ receipt }] = (await api(`POST ${path}/pull?wait=60s`)).messages;
    await api("POST receipts/reject", { receipts: [receipt], error: MARKUP, dead_letter: true });
    await sees(MARKUP, "Dead letters");
  };
  await api("POST topics/jobs/messages", "send the invoice");
  await open(path);
  await fail();
  await sees("send the invoice", "Dead letters");
  await picture("dead-letters");
  await reach("Redrive all");
  await sees("None.", "Dead letters");
  await fail();

  const purge = (answer) => {
    page.once("dialog", (dialog) => dialog[answer]());
    return page.getByRole("button", { name: "Purge all" }).click();
  };
  await purge("dismiss");
  assert.equal((await api(`GET ${path}`)).work.dead_letters, 1);
  await purge("accept");
  await sees("None.", "Dead letters");
  assert.equal((await api(`GET ${path}`)).backlog, 0);
});

test("markup, quotes and control characters stay text", async (t) => {
  const { page, api, background, open, sees, picture } = await start(t);
  const [name, text] = [`${MARKUP}/?#%2F`, `${MARKUP}\u001b[2J\n\u202e`];
  const shown = `${MARKUP}\\u{1b}[2J\\u{a}\\u{202e}`;
  await api("PUT topics/t", { properties: { note: text } });
  await api("POST topics/t/bulk", { key: text, value: text, headers: { [text]: text } });
  background("consume", "t", `--subscription=${name}`, `--name=${MARKUP}`, "--no-ack");
  const staysText = async () => {
    assert.equal(await page.locator("main img").count(), 0);
    assert.match(await page.title(), / · BraidMQ$/);
  };

  await open("topics/t");
  await sees(shown, "Properties");
  await page.getByRole("button", { name: "Oldest" }).click();
  await sees(`${shown}: ${shown}`, "Messages");
  assert.equal(await page.getByRole("cell", { name: shown, exact: true }).count(), 2);
  await staysText();
  await picture("markup");
  await page.getByRole("link", { name }).click();
  await sees(MARKUP, "Members");
  await sees(name, "Holds");
  await staysText();
  await open(`topics/${encodeURIComponent(MARKUP)}`);
  await sees("is not a valid topic name");
  await staysText();
});

test("a token is asked for, kept out of URLs, and limits what shows", async (t) => {
  const { page, api, cli, open, sees, reach, picture } = await start(t, { tokens: true });
  await api("PUT topics/shop%2Feu%2Forders");
  await api("PUT topics/bank%2Feu%2Fsecrets");
  const token = cli("token", "create", "--key=key", "--consume", "shop/*");
  const urls = [];
  page.on("request", (request) => urls.push(request.url()));
  const signIn = async (text) => {
    await page.getByLabel("Token", { exact: true }).fill(text);
    await page.keyboard.press("Enter");
  };
  await open();
  await signIn("nonsense");
  await sees("not a JWT");
  await picture("token");
  await signIn(token);
  await sees("shop/eu/orders");
  assert.equal(await page.getByText("secrets").count(), 0);
  await reach("Sign out");
  await sees("This server needs a token");
  assert.ok(!urls.some((url) => url.includes(token)));
});

test("a server that has gone is reported", async (t) => {
  const { server, open, sees } = await start(t);
  await open();
  await sees("There are no topics yet");
  server.kill();
  await sees("The server cannot be reached");
  await sees("not updating");
});

test("a page of another origin cannot publish", async (t) => {
  const { page, base, api } = await start(t);
  const other = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
  t.after(() => other.close().closeAllConnections());
  await once(other, "listening");
  await page.goto(`http://127.0.0.1:${other.address().port}`);
  const post = (url) => fetch(url, { method: "POST", mode: "no-cors", body: "x" }).catch(() => {});
  await page.evaluate(post, `${base}/v1/topics/t/messages`);
  assert.deepEqual(await api("GET topics"), []);
  assert.match(await (await fetch(`${base}/metrics`)).text(), /{status="403"} 1/);
});

test("10,000 topics make a page of the usual size", async (t) => {
  const { page, api, open, sees } = await start(t);
  const create = async (_, first) => {
    for (let n = first; n < 10_000; n += 50) await api(`POST topics/t-${n}/messages`, "x");
  };
  await Promise.all(Array.from({ length: 50 }, create));
  const timed = async (what, work) => {
    const started = performance.now();
    await work();
    t.diagnostic(`${what}: ${Math.round(performance.now() - started)} ms`);
  };
  await timed("first page", () => open().then(() => sees("50 of 10,000 topics")));
  assert.equal(await page.locator("tbody tr").count(), 50);
  await timed("search", () =>
    page
      .getByRole("searchbox")
      .fill("t-9999")
      .then(() => sees("t-9999")),
  );
  await timed("topic page", () => open("topics/t-9999").then(() => sees("1 message")));
});

// The server's answers are altered into a cluster's, whose own tests check those.
test("a cluster shows its nodes, each region's and topic's node, and who is silent", async (t) => {
  const { page, api, open, sees } = await start(t);
  await api("PUT topics/orders");
  await open();
  await sees("orders", "Topics");
  assert.equal(await page.getByRole("region", { name: /Nodes|Regions/ }).count(), 0);

  const alter = (path, change) =>
    page.route(path, async (route) =>
      route.fulfill({ json: change(await (await route.fetch()).json()) }),
    );
  await alter(/v1\/stats/, (stats) => ({ ...stats, complete: false, silent_nodes: ["mq-2:1"] }));
  await alter(/v1\/topics\/[^/]*$/, (topic) => ({ ...topic, node: "mq-1:1" }));
  await alter(/v1\/nodes/, () => [
    { name: "mq-1:1", http_url: "http://mq-1:7680", fault: null },
    { name: "mq-2:1", http_url: "javascript:alert(1)", fault: null },
    { name: "mq-3:1", http_url: null, fault: MARKUP },
  ]);
  await alter(/v1\/regions/, ([region]) => [
    { ...region, node: "mq-1:1" },
    { ...region, name: "auto-1", fault: "it is waiting" },
  ]);
  await sees("No answer came from mq-2:1");
  await sees("Region auto-1: it is waiting.");
  await sees("mq-1:1", "Regions");
  const nodes = page.getByRole("region", { name: "Nodes" });
  const cells = await nodes.locator("td").allTextContents();
  assert.equal(cells.join(" "), `mq-1:1 ok 1 1 mq-2:1 silent 0 0 mq-3:1 ${MARKUP} 0 0`);
  assert.equal(await nodes.getByRole("link").getAttribute("href"), "http://mq-1:7680");
  await page.getByRole("link", { name: "orders" }).click();
  await sees("Served by the node mq-1:1");
  await page.unrouteAll({ behavior: "ignoreErrors" });
});
