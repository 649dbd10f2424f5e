import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import BetterSqlite from "better-sqlite3";
import { beforeAll, describe, expect, test } from "vitest";
import { cleanUp, describePostgres, type Postgres, startPostgres, tempDir } from "../support/index.js";
import { postgresDatabase, sqliteDatabase } from "./backends.js";
import { fenced, message, undone } from "./fixtures.js";

async function replica(address) {
  const child = fork(new URL("replica.mjs", import.meta.url), [address], { execArgv: [] });
  const exited = once(child, "exit");
  const kill = () => child.kill("SIGKILL") && exited;
  cleanUp(kill);
  await once(child, "message");
  const send = async (...messages) => {
    child.send(messages);
    return (await once(child, "message"))[0];
  };
  return { send, kill };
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
