import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { reservePort } from "../../tools/servers/ports.js";
import { linkedProject, skald, until } from "../support/index.js";

const app = (steps = "", more = "") => `
import { contract, implement, memory, saga } from "skald-sagas";
import { z } from "zod";
import { greet } from "./lib/greet.js";
import { mark } from "./mark.mjs";
${more}
const desk = contract("desk", { ask: { input: z.any(), output: z.any() } });
export const clerk = implement(desk, memory(), { ask: { run: () => greet() + mark } });
export const hello = saga("hello", { version: 1, input: z.any() })
  .check("ask", desk.ask, () => ({}))
  .sleep("nap", "1h", { when: ({ input }) => input.nap === true })${steps}
  .returns(({ results }) => results.ask);
`;
const greet = (body) => `type Word = string;\n\nexport function greet(): Word {\n  ${body}\n}\n`;

async function project(more = "", env = {}) {
  const cwd = linkedProject();
  mkdirSync(join(cwd, "lib"));
  // As editors do it: another file takes the place of the one that is watched.
  const save = (name, text) => {
    writeFileSync(join(cwd, "saving.tmp"), text);
    renameSync(join(cwd, "saving.tmp"), join(cwd, name));
  };
  save("package.json", '{"type": "module"}');
  save("app.ts", app("", more));
  save("lib/greet.ts", greet('return "one";'));
  save("mark.mjs", 'export const mark = ".";');
  const dev = skald(["dev", "app.ts", "--port", "0"], { cwd, env });
  await dev.printed("Ctrl-C");
  const server = /nats:\/\/[\d.:]+/.exec(dev.stdout)[0];
  const cli = (...args) => skald([...args, "--server", server]);
  const reloads = () => dev.stdout.split("Reloaded app.ts").length - 1;
  return {
    dev,
    cli,
    save,
    run: async (id) => (await cli("start", "hello", "--id", id, "--input", "{}", "--wait").finished()).stdout.trim(),
    async reload(name, text) {
      const before = reloads();
      save(name, text);
      await dev.until("the reload", () => reloads() > before);
    },
  };
}

test("a save of any imported file reloads, a broken one does not, and data and console stay", async () => {
  const { dev, save, reload, run } = await project();
  expect(await run("a")).toBe('hello/a completed "one."');
  await reload("mark.mjs", 'export const mark = "!";');
  save("lib/greet.ts", greet("return (;"));
  await dev.printed(/greet\.ts:4.*The earlier code is still served/);
  expect(await run("b")).toBe('hello/b completed "one!"');

  save("lib/greet.ts", 'export { greet } from "./later.js";');
  await dev.printed(/later\.js.*The earlier code is still served/);
  await reload("lib/later.ts", greet('return "two";'));
  expect([await run("c"), await run("a")]).toEqual([
    'hello/c completed "two!"',
    'hello/a (started earlier) completed "one."',
  ]);
  const page = await fetch(/The console is at (\S+)/.exec(dev.stdout)[1], { redirect: "manual" });
  expect(page.status).toBeLessThan(400);
  expect((await dev.kill("SIGINT")).code).toBe(0);
}, 60_000);

test("a wait outlasts a single exception, however long the next attempt takes", async () => {
  const once = `let calls = 0;
const slow = contract("slow", { ask: { input: z.any(), output: z.any() } });
const run = () => (calls++ ? new Promise((resolve) => setTimeout(resolve, 4000, "late")) : Promise.reject(new Error("once")));
export const sloth = implement(slow, memory(), { ask: { run } });
export const patient = saga("patient", { version: 1, input: z.any() })
  .check("ask", slow.ask, () => ({}))
  .returns(({ results }) => results.ask);`;
  const { cli } = await project(once);
  expect(await cli("start", "patient", "--id", "a", "--input", "{}", "--wait").finished()).toMatchObject({
    code: 0,
    stdout: 'patient/a completed "late"\n',
    stderr: expect.stringMatching(/^ask failed.*once.*\n$/),
  });
}, 60_000);

test("an exception is shown at once with its place, and a changed step is told in one line", async () => {
  const { dev, cli, save, reload } = await project();
  await reload("lib/greet.ts", greet('throw new RangeError("no words");'));
  const waiting = cli("start", "hello", "--id", "a", "--input", "{}", "--timeout", "1m");
  await waiting.printed(/^ask failed.*RangeError: no words \(at \S+lib\/greet\.ts:4:/m);
  await dev.printed(/^hello\/a at ask: the run handler threw RangeError: no words \(at \S+greet\.ts:4:/m);
  // With no time of its own, a wait ends long before the step's two minutes.
  expect(await cli("start", "hello", "--id", "a", "--input", "{}", "--wait").finished()).toMatchObject({
    code: 7,
    stdout: "hello/a (started earlier) running at ask\n",
    stderr: expect.stringMatching(/no words \(at .*\nask keeps failing.*with --id a\n$/),
  });
  await reload("lib/greet.ts", greet('return "mended";'));
  expect(await waiting.finished()).toMatchObject({ code: 0, stdout: 'hello/a completed "mended."\n' });
  expect(dev.stderr.match(/no words/g)).toHaveLength(1);

  await cli("start", "hello", "--id", "b", "--input", '{"nap": true}').finished();
  const longer = app('.sleep("more", "1ms")');
  save("app.ts", longer);
  await dev.printed(
    /^the steps of hello have changed under version 1, and hello\/b has not .*version 2.*still served\.$/m,
  );
  const [, cancel] = /run npx skald (.*) and save/.exec(dev.stderr);
  expect((await cli(...cancel.split(" ")).finished()).code).toBe(0);
  await reload("app.ts", longer);
}, 60_000);

test("a module that holds a port reloads too, and nothing outlives kill -9", async () => {
  const port = await reservePort();
  const listen = `
import { createServer } from "node:http";
const server = createServer((_, response) => response.end(mark));
server.listen(${port}, "127.0.0.1");`;
  const { dev, reload } = await project(listen);
  const ask = () => fetch(`http://127.0.0.1:${port}`).then((page) => page.text());
  await reload("mark.mjs", 'export const mark = "!";');
  expect(await ask()).toBe("!");
  dev.process.kill("SIGKILL");
  await until("the port to close", () => ask().then(() => false, Boolean));
}, 60_000);

test("with keys in its variables, it encrypts the journals", async () => {
  const { cli, run } = await project("", { SKALD_KEYS: "5a".repeat(32) });
  await run("a");
  const { keys } = JSON.parse((await cli("keys", "--json").finished()).stdout);
  expect(keys.filter(({ stored }) => stored.logs || stored.archive).map(({ id }) => id)).toEqual([
    expect.stringMatching(/^\w{8}$/),
  ]);
}, 60_000);
