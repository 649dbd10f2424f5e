import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { runInNewContext } from "node:vm";
import { rolldown } from "rolldown";
import { expect, test } from "vitest";
import { linkedProject, startBroker } from "../support/index.js";

/** The inspector hears of every script that V8 compiles, however and whenever it was loaded. */
const client = `
import { Session } from "node:inspector";
const { connect, createClient, startMonitor } = await import("skald-sagas");
const packages = () => {
  const urls = [];
  const session = new Session();
  session.connect();
  session.on("Debugger.scriptParsed", ({ params }) => urls.push(params.url));
  session.post("Debugger.enable");
  session.disconnect();
  return [...new Set(urls.flatMap((url) => /.*(?:node_modules\\/((?:@[^/]+\\/)?[^/]+)|dist\\/(cli)\\/)/.exec(url)?.slice(1).filter(Boolean) ?? []))];
};
const bus = await connect({ server: process.argv[2] });
const code = await createClient(bus, { retryFor: 0 }).start("order", { id: 1, input: {} }).catch(({ code }) => code);
const asClient = packages();
await startMonitor();
console.log(JSON.stringify({ code, asClient, withMonitor: packages() }));
await bus.close();
`;

test("a client loads no metrics or command line library", async () => {
  const cwd = linkedProject();
  writeFileSync(join(cwd, "client.mjs"), client);
  const { url } = await startBroker();
  const output = execFileSync(process.execPath, ["client.mjs", url], { cwd, encoding: "utf8" });
  const { code, asClient, withMonitor } = JSON.parse(output);
  expect(code).toBe("unavailable");
  expect(asClient).toEqual(expect.arrayContaining(["nats", "p-limit"]));
  const ofMetrics = ["prom-client", "hdr-histogram-js"];
  const ofCommandLine = [
    "cli",
    "commander",
    "picocolors",
    "pino-pretty",
    "env-paths",
    "jiti",
    "@swc/core",
    "get-tsconfig",
  ];
  expect(asClient.filter((name) => [...ofMetrics, ...ofCommandLine].includes(name))).toEqual([]);
  expect(withMonitor).toContain("prom-client");
});

const page = `
import { contract, event, SkaldError } from "skald-sagas/contract";
import { z } from "zod/mini";
const Order = z.object({ seats: z.int() });
const hall = contract("hall", { hold: { input: Order, output: Order, undoable: true } });
const refusal = (act) => { try { act(); } catch (error) { return error instanceof SkaldError && error.message; } };
report({
  command: hall.hold.name,
  valid: [{ seats: 1 }, {}].map((input) => hall.hold.input.safeParse(input).success),
  event: event("Held", Order).name,
  refusals: [refusal(() => event("a b", Order)), refusal(() => contract("hall", {}, { encodng: "json" }))],
});
`;

test("contracts and event types bundle for a browser, and run without Node's globals", async () => {
  const cwd = linkedProject();
  writeFileSync(join(cwd, "page.js"), page);
  const warnings = [];
  const bundleOf = async (input, treeshake) => {
    const bundle = await rolldown({
      cwd,
      input,
      treeshake,
      platform: "browser",
      onLog: (_, log) => warnings.push(log.message),
    });
    return (await bundle.generate({ format: "iife", name: "page", comments: false })).output[0];
  };

  // Whole, since not every bundler leaves out what a page does not use.
  const whole = await bundleOf("skald-sagas/contract", false);
  expect(whole.imports).toEqual([]);
  expect(whole.code).not.toMatch(/\b(Buffer|process|global|setImmediate)[.(]/);

  let result: unknown;
  runInNewContext((await bundleOf("./page.js", true)).code, {
    report: (given) => {
      result = given;
    },
  });
  expect(warnings).toEqual([]);
  expect(result).toEqual({
    command: "hold",
    valid: [true, false],
    event: "Held",
    refusals: [expect.stringContaining("must start with a letter"), expect.stringContaining("did you mean encoding?")],
  });
});
