import { request } from "node:http";
import { text } from "node:stream/consumers";
import { beforeAll, expect, test } from "vitest";
import { startConsole } from "../../../src/operator/console/server.js";
import { cleanUp, skald, until } from "../../support/index.js";
import { ids, openMarket } from "../market.js";

let world: Awaited<ReturnType<typeof openMarket>>;
let url: URL;

/** Not `fetch`, which would put its own Host in place and tidy the path. */
function call(path, { headers = {}, body = undefined } = {}) {
  return new Promise((resolve, reject) => {
    const options = { host: url.hostname, port: url.port, path, headers, method: body ? "POST" : "GET" };
    request(options, async (response) => resolve({ status: response.statusCode, text: await text(response) }))
      .on("error", reject)
      .end(typeof body === "string" ? body : JSON.stringify(body));
  });
}
const api = async (name, body?) => JSON.parse((await call(`${url.pathname}api/${name}`, { body })).text);

beforeAll(async () => {
  world = await openMarket();
  await world.run("order", ["a"]);
  const served = world.spawn("console", "--json", "--by", "night shift");
  await served.printed("}\n");
  url = new URL(JSON.parse(served.stdout).url);
});

test("it answers only its own page, with its token", async () => {
  const { pathname: root, port, origin } = url;
  const body = { type: "retry", saga: "order", id: "a" };
  expect(url.hostname).toBe("127.0.0.1");
  for (const [path, options, status] of [
    [root, {}, 200],
    [root.slice(0, -1), {}, 307],
    [root, { headers: { host: "localhost:9" } }, 200],
    ["/", {}, 401],
    ["/api/sagas", {}, 401],
    [`/${"0".repeat(32)}/api/mend`, { body }, 401],
    [root, { headers: { host: `elsewhere.example:${port}` } }, 403],
    [root, { headers: { host: `localhost.elsewhere.example:${port}` } }, 403],
    [`${root}api/mend`, { body, headers: { origin: "http://elsewhere.example" } }, 403],
    [`${root}api/mend`, { body, headers: { origin: "http://127.0.0.1:9" } }, 403],
    [`${root}api/mend`, { body, headers: { origin: "null" } }, 403],
    [`${root}api/mend?type=retry&saga=order&id=a`, {}, 404],
    [`${root}..%2fserver.ts`, {}, 404],
    [`${root}api/mend`, { body: "{", headers: { origin } }, 400],
    [`${root}api/mend`, { body: { ...body, type: "delete" } }, 400],
    [`${root}api/mend`, { body: "{}", headers: { "content-length": 2 ** 21, connection: "close" } }, 413],
    [`${root}api/sagas?olderThan=5`, {}, 400],
  ]) {
    expect([path, options, (await call(path, options)).status]).toEqual([path, options, status]);
  }
  expect((await api("saga?saga=order&id=a")).timeline.filter(({ word }) => word === "operator")).toEqual([]);
});

test("a bulk action touches what was previewed, once", async () => {
  const { plan, count } = await api("plan", { type: "retry", saga: "order" });
  await world.run("order", ["later"]);
  const first = await api("apply", { plan, reason: "why not" });
  expect([count, first]).toMatchObject([1, { count: 1, failed: 0, groups: [{ result: "applied" }] }]);
  expect(await api("apply", { plan, requestId: "another" })).toEqual(first);
  expect((await api("apply", { plan: "unknown" })).error.code).toBe("tooLate");
  const notes = async (id) =>
    (await api(`saga?saga=order&id=${id}`)).timeline.flatMap(({ word, note }) => (word === "operator" ? note : []));
  expect([await notes("a"), await notes("later")]).toEqual([["retry by night shift (console): why not"], []]);
});

test("the charts count each ended saga once, also those from before the page was opened", async () => {
  const total = async (field) => (await api("activity")).buckets.reduce((sum, bucket) => sum + bucket[field], 0);
  await world.run("order", ids(30, "no"), { decline: true });
  for (const { store } of world.engine.ownership.owned.values()) {
    const ended = [...store.entries.values()].filter((entry) => entry.ended);
    await store.archive.flush();
    for (const entry of ended) store.archive.add(entry);
    await store.archive.flush();
  }
  await world.serve("carrier");
  await world.run("order", ["last"]);
  await world.complete("order", "last");
  await until("the last saga", () => total("completed"));
  await until("the others", async () => (await total("compensated")) >= 30);
  const { startedAt, endedAt } = await world.client.get("order", "last");
  expect(await total("compensated")).toBe(30);
  const bucket = (await api("activity")).buckets.find(({ completed }) => completed > 0);
  expect(bucket.p99Ms).toBeGreaterThanOrEqual(endedAt - startedAt);
});

test("a typed output keeps a long integer and a date, and is shown so", async () => {
  const world = await openMarket();
  await world.run("order", ["typed"]);
  const served = await startConsole(world.bus);
  cleanUp(served.stop);
  const output = '{"n": 9007199254740993, "on": {"$skald.date": "2026-03-01T10:00:00Z"}}';
  const body = { type: "resolve", saga: "order", id: "typed", verdict: "done", reason: "by hand", output };
  expect((await fetch(`${served.url}api/mend`, { method: "POST", body: JSON.stringify(body) })).status).toBe(200);
  const { timeline } = await (await fetch(`${served.url}api/saga?saga=order&id=typed`)).json();
  expect(timeline.find(({ word, step }) => word === "done" && step === "shipment").payload).toBe(
    '{"n":{"$skald.bigint":"9007199254740993"},"on":{"$skald.date":"2026-03-01T10:00:00.000Z"}}',
  );
});

test("a port that is taken is one line", async () => {
  expect(await world.cli("console", "--port", url.port)).toMatchObject({
    code: 4,
    stderr: `error: port ${url.port} is taken\n`,
  });
});

test("skald dev serves it too", async () => {
  const dev = skald(["dev", "bookstore", "--port", "0"]);
  await dev.printed("Ctrl-C");
  const listing = await (await fetch(`${/http:\S+/.exec(dev.stdout)[0]}api/sagas?status=all`)).json();
  expect(listing.rows).toHaveLength(4);
});
