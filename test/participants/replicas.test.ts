import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import BetterSqlite from "better-sqlite3";
import { beforeAll, describe, expect, test } from "vitest";
import { cleanUp, describePostgres, type Postgres, startPostgres, tempDir } from "../support/index.js";
import { postgresDatabase, sqliteDatabase } from "./backends.js";
import { fenced, message, undone } from "./fixtures.js";

async function replica(address, ...mode) {
  const child = fork(new URL("replica.mjs", import.meta.url), [address, ...mode], { execArgv: [] });
  const exited = once(child, "exit");
  const kill = () => child.kill("SIGKILL") && exited;
  cleanUp(kill);
  await once(child, "message");
  const send = async (...messages) => {
    child.send(messages);
    return (await once(child, "message"))[0];
  };
  return { send, kill, exited };
}

function suite(open) {
  test("three processes race to run and undo the same keys", async () => {
    const { address, database } = await open();
    const replicas = await Promise.all([replica(address), replica(address), replica(address)]);
    const keys = Array.from({ length: 40 }, (_, index) => `k${index}`);
    const all = (op) => keys.map((key) => message(op, key));
    const [first, second] = await Promise.all([replicas[0].send(...all("run")), replicas[1].send(...all("run"))]);
    expect(first.map((reply) => reply.outcome)).toEqual(keys.map(() => "done"));
    expect(second).toEqual(first);

    const more = keys.map((key) => `more-${key}`);
    const undos = [...more, ...keys].map((key) => message("undo", key));
    const [ran, ...undid] = await Promise.all([
      replicas[0].send(...more.map((key) => message("run", key)).reverse()),
      replicas[1].send(...undos),
      replicas[2].send(...undos),
    ]);
    expect(undid.flat()).toEqual([...undos, ...undos].map(() => undone));
    const taken = [...keys, ...more.reverse().filter((_, index) => ran[index].outcome === "done")];
    expect((await database.effects()).sort()).toEqual(taken.flatMap((key) => [`take ${key}`, `return ${key}`]).sort());
  });

  test("kill -9 in the middle of a shared commit leaves none of it, and each command then lands once", async () => {
    const { address, database } = await open();
    const doomed = await replica(address, "sharing");
    await doomed.send(message("run", "first"));
    const group = (input) => [..."abcde"].map((key) => message("run", key, key === "d" ? { input } : {}));
    void doomed.send(...group({ die: true }));
    expect(await doomed.exited).toEqual([null, "SIGKILL"]);
    expect(await database.effects()).toEqual(["take first"]);
    const survivor = await replica(address, "sharing");
    for (const _ of [1, 2])
      expect((await survivor.send(...group({}))).map(({ outcome }) => outcome)).toEqual(Array(5).fill("done"));
    expect((await database.effects()).sort()).toEqual([..."abcde", "first"].map((key) => `take ${key}`));
  });

  test("an undo that waits on a run whose process is killed fences the key", async () => {
    const { address, database } = await open();
    const [doomed, survivor] = await Promise.all([replica(address), replica(address)]);
    expect(await doomed.send(message("run", "k", { input: { hang: true } }))).toEqual({ hanging: true });
    const undoing = survivor.send(message("undo"));
    await doomed.kill();
    expect(await undoing).toEqual([undone]);
    expect(await (await replica(address)).send(message("run"))).toEqual([fenced]);
    expect(await database.effects()).toEqual([]);
  });
}

describe("one SQLite file", () => {
  suite(async () => {
    const address = join(tempDir(), "service.db");
    return { address, database: await sqliteDatabase(BetterSqlite, address) };
  });
});

describePostgres("one PostgreSQL database", () => {
  let server: Postgres;
  beforeAll(async () => {
    server = await startPostgres();
  });
  suite(async () => {
    const address = await server.createDatabase();
    return { address, database: await postgresDatabase(address) };
  });
});
