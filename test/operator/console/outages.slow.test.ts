import { once } from "node:events";
import { connect, createServer } from "node:net";
import pLimit from "p-limit";
import { expect, test } from "vitest";
import { readJournal } from "../../../src/operator/journal.js";
import { listSagas } from "../../../src/operator/list.js";
import { streamInfo } from "../../../src/transport/jetstream/api.js";
import { order } from "../../actors/sagas.js";
import { world as standInWorld } from "../../actors/world.js";
import { cleanUp, startCluster, until } from "../../support/index.js";
import { ids } from "../market.js";
import { describeBrowser } from "./browser.js";

const hopeless = { outcome: "retry", message: "down", final: true };
const retriesOf = async ({ bus }, id) =>
  (await readJournal(bus, "order", id)).events.filter(({ action }) => action === "retry").length;

/** Leaves these orders stuck at their last step, whose participant then works again. */
async function getStuck(w, all) {
  w.stand.script = ({ step }, apply) => (step === "ship" ? hopeless : apply());
  await pLimit(200).map(all, (id) => w.client.run(order, { id, input: {} }));
  w.stand.heal();
}

const allEnded = ({ bus }) => until("every order to end", async () => (await listSagas(bus, {}, 1)).total === 0);

/** A forwarded port. The connections that it has when it goes silent, or takes meanwhile, never speak again. */
async function forward(url) {
  const sockets = new Set();
  const tunnel = { silent: false, url: new URL(url) };
  const target = Number(tunnel.url.port);
  const server = createServer((near) => {
    sockets.add(near.on("error", () => {}));
    if (tunnel.silent) return;
    const far = connect(target, "127.0.0.1").on("error", () => {});
    sockets.add(far);
    near.pipe(far).pipe(near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  cleanUp(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  tunnel.url.port = server.address().port;
  return Object.assign(tunnel, {
    fallSilent() {
      tunnel.silent = true;
      for (const socket of sockets) socket.unpipe();
    },
  });
}

describeBrowser("the console in trouble", ({ market, open, visit }) => {
  test("a server that hangs, or a port that goes silent, shows as no answer until it is back", async () => {
    const world = await market();
    const served = world.spawn("console", "--json");
    await served.printed("}\n");
    const tunnel = await forward(JSON.parse(served.stdout).url);
    const { page, sees } = await visit(tunnel.url.href);
    const outages = [
      [() => served.freeze(), () => served.thaw()],
      [() => tunnel.fallSilent(), () => (tunnel.silent = false)],
    ];
    await sees(/^healthy$/);
    for (const [index, [begin, end]] of outages.entries()) {
      begin();
      await sees(/^no answer$/);
      await sees("What is shown is out of date.");
      await world.run("order", [`late-${index}`]);
      end();
      await sees(`late-${index}`);
      await sees(/^unhealthy$/);
      await page.locator(".stale").first().waitFor({ state: "detached" });
    }
  });

  test("a retry that is confirmed while the engine is frozen succeeds, once", async () => {
    const w = await standInWorld();
    const engine = await w.process();
    await getStuck(w, ["a", "b"]);
    const sent = [];
    w.bus.subscribe("skald.admin.retry.order", (message) => sent.push(message));
    const { press, sees } = await open(w);
    await press("Retry all…");
    await sees("Retry 2 sagas");
    engine.freeze();
    await press("Retry 2 sagas");
    await until("each request to be repeated", () => sent.length >= 4);
    engine.thaw();
    await sees("2 of 2 sagas: retried.");
    expect([await retriesOf(w, "a"), await retriesOf(w, "b")]).toEqual([1, 1]);
  });

  test("sagas are mended while the leader of their log dies", async () => {
    const cluster = await startCluster();
    const w = await standInWorld({}, cluster);
    await w.engine();
    const all = ids(100);
    await getStuck(w, all);
    const { leader } = (await streamInfo(w.bus, "skald_log_0")).cluster;
    const { press, sees } = await open(w);
    await press("Retry all…");
    await sees("Retry 100 sagas");
    await cluster.nodes[Number(/\d+$/.exec(leader)[0])].kill();
    await press("Retry 100 sagas");
    await sees("100 of 100 sagas: retried.");
    await allEnded(w);
    expect(new Set(await Promise.all(all.map((id) => retriesOf(w, id))))).toEqual(new Set([1]));
  });

  test("5,000 sagas are retried at one go", { timeout: 240_000 }, async () => {
    const w = await standInWorld();
    await w.engine();
    await getStuck(w, ids(5000));
    const { page, press, sees } = await open(w);
    await press("Retry all…");
    await press("Retry 5,000 sagas");
    await page.getByRole("progressbar").waitFor();
    await sees("5,000 of 5,000 sagas: retried.");
    await allEnded(w);
    expect([...w.stand.rows.values()].filter(({ step }) => step === "ship")).toHaveLength(5000);
  });
});
