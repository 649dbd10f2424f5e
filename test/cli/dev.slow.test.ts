import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "nats";
import { expect, test } from "vitest";
import { openBookstore, violations } from "../../src/bookstore/index.js";
import { Child } from "../../src/broker/child.js";
import { startDevBroker } from "../../src/cli/dev/run.js";
import { reservePort } from "../../tools/servers/ports.js";
import { cleanUp, projectRoot, skald, startBroker, tempDir, until } from "../support/index.js";

const dev = (cwd, args = [], env = {}) => skald(["dev", "bookstore", "--port", "0", ...args], { cwd, env });
const urlOf = ({ stdout }) => /nats:\/\/[\d.:]+/.exec(stdout)[0];

async function shopIn(cwd) {
  const shop = await openBookstore({ dataDir: join(cwd, ".skald/bookstore"), only: [] });
  cleanUp(shop.close);
  return shop;
}

test("the tour tells what happened, on every run, whatever NATS variables are set", async () => {
  const cwd = tempDir();
  for (const env of [{}, { NATS_CREDS: "for-another-server.creds" }]) {
    const { code, stdout, stderr } = await dev(cwd, ["--once"], env).finished();
    expect(code, stdout + stderr).toBe(0);
    const scenes = stdout.split("\n\n").slice(1);
    const story = (scene) =>
      [...scene.matchAll(/^ +[\d.]+m?s {2}(\w+) +(\w+)/gm)].map(([, word, step]) => `${word} ${step}`);
    expect(scenes.map((scene) => [...new Set(story(scene))].join(", "))).toEqual([
      "done order, done stock, done lock, done payment, done paid, done shipment, done confirmation",
      "done order, done stock, done lock, rejected payment, undone lock, undone stock, undone order",
      "done order, rejected stock, undone order",
      "done order, done stock, done lock, done payment, done paid, retrying shipment, done shipment, done confirmation",
    ]);
  }
  const state = await (await shopIn(cwd)).state();
  expect(state.ledger.map(({ cents }) => cents)).toEqual([6000, 4500, 6000, 4500]);
  expect(violations(state)).toEqual([]);
});

test("with its broker's data deleted and its databases kept, it says in one line what to do", async () => {
  const cwd = tempDir();
  await dev(cwd, ["--once"]).finished();
  rmSync(join(cwd, ".skald/bookstore/nats"), { recursive: true });
  const { code, stdout } = await dev(cwd, ["--once"]).finished();
  const advice =
    /^No saga can run, since the databases remember .* npx skald release --all --reason reset --server \S+$/;
  expect([code, stdout.trim().split("\n").slice(1)]).toEqual([1, [expect.stringMatching(advice)]]);
});

test("--once exits with 1 if an outcome is wrong", async () => {
  const cwd = tempDir();
  await (await shopIn(cwd)).setPrice("Dune", 3100);
  const { code, stdout } = await dev(cwd, ["--once"]).finished();
  expect([code, stdout]).toEqual([1, expect.stringMatching(/62\.00 EUR charged.*\n.*WRONG: expected .*60\.00 EUR/)]);
});

test("it stays up, both printed requests sell a book, and a second one on the folder is refused", async () => {
  const cwd = tempDir();
  const first = dev(cwd);
  await first.printed("Ctrl-C");
  const second = await dev(cwd).finished();
  expect([second.code, second.stderr]).toEqual([4, expect.stringMatching(/^error: another skald dev is using .*\n$/)]);

  const [, words, input] = /npx skald (.*) '(.*)'/.exec(first.stdout);
  expect((await skald([...words.split(" "), input]).finished()).stdout).toContain('completed {"totalCents":4500');
  const [, servers, subject, body] = /nats request --server (\S+) (\S+) '(.*)'/.exec(first.stdout);
  const nats = await connect({ servers, reconnect: false });
  cleanUp(() => nats.close());
  const ask = async () => (await nats.request(subject, body, { timeout: 60_000 })).json();
  await until("the sale", async () => (await ask()).status === "completed");
  expect((await (await shopIn(cwd)).state()).stock).toContainEqual({ title: "Middlemarch", available: 2, supplied: 5 });
  expect((await first.kill("SIGINT")).code).toBe(0);
});

test("after kill -9 in the middle of the tour, its server is gone and the next tour is right", async () => {
  const cwd = tempDir();
  const port = await reservePort();
  const killed = dev(cwd, ["--port", String(port)]);
  await killed.printed("outOfStock");
  await killed.kill();
  expect(urlOf(killed)).toContain(`:${port}`);
  await until("the port to be free", () => startBroker({ port }));
  const { code, stdout } = await dev(cwd, ["--once"]).finished();
  expect(code, stdout).toBe(0);
});

test("it stops when the npm that runs it is stopped", async () => {
  const cwd = tempDir();
  const start = `node ${JSON.stringify(`${projectRoot}dist/cli/main.js`)} dev bookstore --port 0`;
  writeFileSync(join(cwd, "package.json"), JSON.stringify({ scripts: { start } }));
  const npm = new Child("npm", ["start"], { cwd });
  // Should the test fail, this ends what npm left in its process group.
  cleanUp(() => npm.running && process.kill(-npm.process.pid, "SIGKILL"));
  await npm.until("the tour's end", () => npm.stdout.includes("Ctrl-C"));
  npm.process.kill("SIGTERM");
  await until("all that npm started to close its output", () => !npm.running);
  expect((await dev(cwd, ["--once"]).finished()).code).toBe(0);
});

test("it gives way on its preferred port, but not on one that was asked for", async () => {
  const { port } = await startBroker();
  const options = { binary: process.env.NATS_SERVER, dataDir: tempDir() };
  await expect(startDevBroker(options, port)).rejects.toThrow(`port ${port} is taken`);
  const other = await startDevBroker(options, undefined, port);
  cleanUp(() => other.kill());
  expect(other.port).not.toBe(port);
  await other.stop();
  const free = await reservePort();
  const again = await startDevBroker(options, undefined, free);
  cleanUp(() => again.kill());
  expect(again.port).toBe(free);
});
