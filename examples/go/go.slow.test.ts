import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import Database from "libsql";
import { beforeAll, describe, expect, test } from "vitest";
import { stageExample } from "../../test/support/example.js";
import { goPath, hasGo } from "../../test/support/go.js";
import { cleanUp, projectRoot, SkaldProcess, skald, startBroker, tempDir, until } from "../../test/support/index.js";
import open, { checkout } from "./app.js";

const dune = { title: "Dune", quantity: 1 };
const middlemarch = (quantity) => ({ title: "Middlemarch", quantity });

describe.skipIf(!hasGo)("a participant in Go", () => {
  let program: string;

  beforeAll(async () => {
    program = join(tempDir(), "inventory");
    const env = { ...process.env, GO111MODULE: "off", GOPATH: goPath, GOFLAGS: "", GOCACHE: tempDir() };
    const build = ["build", "-tags", "libsqlite3", "-o", program, "./examples/go"];
    await promisify(execFile)("/usr/bin/go", build, { cwd: projectRoot, env });
  }, 600_000);

  async function serve(url, file, ...more) {
    const child = new SkaldProcess(program, ["-server", url, "-db", file, ...more], { cwd: projectRoot });
    cleanUp(() => child.kill());
    await child.printed("serving");
    return child;
  }

  async function sellOne(...flags) {
    const file = join(tempDir(), "inventory.db");
    const { url, client } = await stageExample("go", open);
    const first = await serve(url, file, ...flags);
    await client.run(checkout, { id: "sold", input: { books: [dune] } });
    return { url, file, first };
  }

  /** Starts the same sale on an empty broker, with the database that has seen it. */
  async function untilWipedBrokerIsHeld(file) {
    const { url, client } = await stageExample("go", open);
    await client.start(checkout, { id: "sold", input: { books: [dune] } });
    await serve(url, file);
    await until("the hold", async () => (await skald(["audit", "-s", url]).finished()).stdout.includes("is held"));
  }

  const stockIn = (file) => new Database(file).prepare("SELECT copies FROM stock ORDER BY title").raw().all().flat();

  test("two replicas keep every rule, and are left as they were found", async () => {
    const { url } = await startBroker();
    const file = join(tempDir(), "inventory.db");
    await serve(url, file);
    await serve(url, file);
    const query = `new (require("libsql"))(process.env.DB).prepare("SELECT * FROM stock").all()`;
    const flags = {
      "--server": url,
      "--encoding": "json",
      "--timeout": "1m",
      "--input": JSON.stringify({ books: [dune] }),
      "--rejected-input": JSON.stringify({ books: [dune, middlemarch(6)] }),
      "--state": `node -p '${query}'`,
    };
    const args = ["verify-participant", "inventory.reserve", "--json", ...Object.entries(flags).flat()];
    const { code, stdout, stderr } = await skald(args, { cwd: projectRoot, env: { DB: file } }).finished();
    expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
    expect(JSON.parse(stdout).findings.map(({ result }) => result)).toEqual([
      ...Array(9).fill("kept"),
      "skipped",
      "kept",
      ...Array(4).fill("skipped"),
    ]);
    expect(stockIn(file)).toEqual([3, 5]);
  });

  const quickPruning = ["-keep-rows", "100ms", "-prune-every", "50ms"];

  test("it keeps the rules of pruning", async () => {
    const { url } = await startBroker();
    const file = join(tempDir(), "inventory.db");
    await serve(url, file, "-namespace", "skald-verify", ...quickPruning);
    const flags = ["--server", url, "--namespace", "skald-verify", "--encoding", "json", "--prunes-within", "3s"];
    const input = JSON.stringify({ books: [dune] });
    const args = ["verify-participant", "inventory.reserve", "--json", "--input", input, ...flags];
    const { code, stdout } = await skald(args).finished();
    const results = JSON.parse(stdout).findings.map(({ result }) => result);
    expect([code, results.slice(-4), stockIn(file)]).toEqual([0, Array(4).fill("kept"), [3, 5]]);
  });

  test("it prunes on an engine's word, and is still a witness and passes an audit", async () => {
    const { url, file, first } = await sellOne(...quickPruning);
    await until("the pruning", () => new Database(file).prepare("SELECT key FROM skald_barrier").all().length === 0);
    const audited = await skald(["audit", "--server", url, "--json"]).finished();
    expect(JSON.parse(audited.stdout)).toMatchObject({ clean: true, checked: expect.arrayContaining(["inventory"]) });
    await first.kill();
    await untilWipedBrokerIsHeld(file);
    expect(stockIn(file)).toEqual([2, 5]);
  });

  test("a replica with a database of its own is refused", async () => {
    const { url } = await startBroker();
    await serve(url, join(tempDir(), "inventory.db"));
    await expect(serve(url, join(tempDir(), "inventory.db"))).rejects.toThrow("has another database");
  });

  test("it takes part in checkouts that complete, are rejected and are undone, across kills", async () => {
    const { url, client, crashAt } = await stageExample("go", open);
    const file = join(tempDir(), "inventory.db");
    const first = await serve(url, file);
    const buy = (id, ...books) => client.run(checkout, { id, input: { books } });
    crashAt("run stock", "undo stock");
    expect((await buy("sold", dune)).output).toEqual({ totalCents: 3000 });
    await first.kill("SIGKILL");
    const declined = buy("declined", middlemarch(3));
    await serve(url, file);
    expect((await declined).failure).toMatchObject({ step: "payment", code: "declined" });
    const { failure } = await buy("short", dune, middlemarch(6));
    expect(failure).toEqual({ step: "stock", code: "outOfStock", data: { title: "Middlemarch" } });
    expect(stockIn(file)).toEqual([2, 5]);

    const input = JSON.stringify({ books: [dune] });
    const verify = ["verify-participant", "inventory.reserve", "--encoding", "json", "--input", input];
    const json = async (args) => JSON.parse((await skald([...args, "--server", url, "--json"]).finished()).stdout);
    expect((await json(verify)).findings).toContainEqual(
      expect.objectContaining({ rule: "stale-owner", result: "kept" }),
    );
    expect(await json(["audit"])).toMatchObject({ clean: true, checked: expect.arrayContaining(["inventory"]) });
    new Database(file).exec("DELETE FROM skald_barrier WHERE saga_id = 'sold'");
    expect((await json(["audit"])).findings).toMatchObject([{ kind: "noRow", id: "sold" }]);
  });

  test("its rows hold the partitions of a broker that has been wiped", async () => {
    const { file, first } = await sellOne();
    await first.kill();
    await untilWipedBrokerIsHeld(file);
    expect(stockIn(file)).toEqual([2, 5]);
  });
});
