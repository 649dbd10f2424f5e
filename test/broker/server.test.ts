import { join } from "node:path";
import { pathToFileURL } from "node:url";
import pg from "pg";
import { expect, test } from "vitest";
import { Child, isPortTaken } from "../../src/broker/child.js";
import { reservePort } from "../../tools/servers/ports.js";
import {
  cleanUp,
  describePostgres,
  projectRoot,
  startBroker,
  startPostgres,
  tempDir,
  until,
} from "../support/index.js";
import { manager } from "./manager.js";

test("a private server listens on loopback, syncs every write and takes more settings", async () => {
  const broker = await startBroker({ monitor: true, config: "max_payload: 4096", jetstream: "max_file_store: 1MB" });
  const report = await (await fetch(`${broker.monitorUrl}/varz`)).json();
  expect(report).toMatchObject({
    host: "127.0.0.1",
    port: broker.port,
    max_payload: 4096,
    jetstream: { config: { sync_always: true, max_storage: 1024 * 1024 } },
  });
});

test("it comes back from kill -9 on the same port with the same data, in a folder of any name", async () => {
  const broker = await startBroker({ dataDir: join(tempDir(), 'a "b" $c\\ş') });
  const { url } = broker;
  await (await manager(url)).streams.add({ name: "kept" });
  await broker.restart();
  expect(await (await manager(url)).streams.names().next()).toEqual(["kept"]);
});

test("the port of a server that is down is handed out neither by the system nor by another reservation", async () => {
  const broker = await startBroker();
  await broker.kill();
  expect(broker.port).toBeLessThan(32_768);
  expect(await reservePort(broker.port)).not.toBe(broker.port);
});

test("a taken port and a bad setting are reported in the server's own words", async () => {
  const { port } = await startBroker();
  expect(await startBroker({ port }).catch(isPortTaken)).toBe(true);
  await expect(startBroker({ config: "no_such_setting: 1" })).rejects.toThrow("no_such_setting");
});

test("it does not outlive a parent that is killed", async () => {
  const port = await reservePort();
  const script = `
    import { Broker } from ${JSON.stringify(pathToFileURL(join(projectRoot, "dist/broker/server.js")))};
    console.log((await Broker.start({ dataDir: ".", port: ${port} })).port);`;
  const parent = new Child(process.execPath, ["--input-type=module", "-e", script], { cwd: tempDir() });
  cleanUp(() => parent.kill());
  await parent.until("the server", () => parent.stdout);
  await expect(startBroker({ port })).rejects.toThrow("address already in use");
  await parent.kill();
  expect((await until("the port to be free", () => startBroker({ port }))).port).toBe(port);
});

describePostgres("a private PostgreSQL", () => {
  async function query(connectionString, sql) {
    const client = new pg.Client({ connectionString });
    await client.connect();
    return client.query(sql).finally(() => client.end());
  }

  test("keeps its databases across a crash, and needs its password", async () => {
    const postgres = await startPostgres();
    const url = await postgres.createDatabase();
    await query(url, "CREATE TABLE kept AS SELECT 7 AS n");
    await postgres.restart();
    expect((await query(url, "SELECT n FROM kept")).rows).toEqual([{ n: 7 }]);
    await expect(query(url.replace("@", "x@"), "SELECT 1")).rejects.toThrow("password authentication failed");
  });
});
