// Times the operator's commands on many sagas: node tools/bench/list.js [live sagas] [ended sagas], after npm run build.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { promisify } from "node:util";
import { pino } from "pino";
import { z } from "zod";
import { startService } from "../../dist/cli/service/start.js";
import { LocalStack } from "../../dist/cli/stack/local-stack.js";
import { createClient, saga } from "../../dist/index.js";
import { scoped } from "./support/scope.js";

const [live = 100_000, ended = live] = process.argv.slice(2).map(Number);
if (![live, ended].every((count) => Number.isInteger(count) && count >= 100)) {
  throw new Error("give the numbers of live and of ended sagas, each 100 or more");
}
const main = join(import.meta.dirname, "../../dist/cli/main.js");
// No participant is needed to wait for a month, or to end at once. The input gives a journal a checkout's size.
const input = { note: "x".repeat(500) };
const begin = (name) => saga(name, { version: 1, input: z.object({ note: z.string() }) });
const sagas = [
  begin("live").sleep("month", "30d").returns(),
  begin("ended")
    .sleep("never", 0, { when: () => false })
    .returns(),
];

await scoped(async (scope) => {
  const stack = await LocalStack.start(scope);
  const bus = await stack.connect({ logger: pino({ level: "error" }) });
  const { engine } = await startService(bus, { sagas }, {}, scope);
  await fill(createClient(bus), "ended", ended);
  await fill(createClient(bus), "live", live);
  console.log(`${live} live and ${ended} ended sagas; the middle of three runs, with the command's own start`);
  await timeAll("with an engine", stack.broker);
  await engine.stop();
  await timeAll("with no engine", stack.broker);
});

async function fill(client, name, count) {
  let next = 0;
  const work = async () => {
    for (let id = next++; id < count; id = next++) await client.start(name, { id, input, ref: `${name}-${id}` });
  };
  await Promise.all(Array.from({ length: 512 }, work));
}

async function timeAll(title, broker) {
  const commands = [
    ["list", 20],
    ["list --status stuck", 0],
    ["list --status completed", 20],
    ["list --ref ended-7", 1],
    ["history live 7", 2],
    ["history ended 7", 3],
  ];
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  console.log(title);
  for (const [command, rows] of commands) {
    const times = [];
    for (let run = 0; run < 3; run++) {
      const began = performance.now();
      const args = [main, ...command.split(" "), "--json", "--server", broker.url];
      const { stdout } = await promisify(execFile)(process.execPath, args, { env: {} });
      times.push(performance.now() - began);
      if (JSON.parse(stdout).length !== rows) throw new Error(`${command} did not print ${rows} rows`);
    }
    console.log(`  ${command.padEnd(26)}${(times.sort((a, b) => a - b)[1] / 1000).toFixed(2)} s`);
  }
  console.log(`  the longest pause of this process, which holds the engine: ${Math.round(delay.max / 1e6)} ms`);
}
