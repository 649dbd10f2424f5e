import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { availableParallelism, totalmem } from "node:os";
import { dirname, join } from "node:path";
import Table from "cli-table3";
import { Command, InvalidArgumentError, Option } from "commander";
import { findNatsServer } from "../../dist/broker/binary.js";
import { formatNumber } from "../../dist/cli/load/plot.js";
import { duration, integer, list } from "../../dist/cli/options.js";
import { manifest } from "../../dist/cli/program.js";
import { forgetRealSystems } from "../../dist/cli/stack/serve-process.js";
import { chart } from "./chart.js";
import { archive } from "./scenarios/archive.js";
import { bookstore, databases, services, usualDatabases } from "./scenarios/bookstore.js";
import { cluster } from "./scenarios/cluster.js";
import { compare, engineNames, peers, usualEngines, workNames } from "./scenarios/compare.js";
import { filled } from "./scenarios/filled.js";
import { growth, growthKinds } from "./scenarios/growth.js";
import { soak } from "./scenarios/soak.js";
import { waiting } from "./scenarios/waiting.js";
import { isolate } from "./support/network.js";
import { closeScopes } from "./support/scope.js";

const program = new Command("npm run bench --").description("Benchmarks for Linux. Each prints its result as JSON.");

profiled(timed(scenario("compare", "Skald beside its peers (the default)", compare, { isDefault: true })))
  .addOption(someOf("--engines <names>", engineNames, usualEngines))
  .addOption(someOf("--work <kinds>", workNames))
  .addOption(fsyncDelay())
  .option("--partitions <count>", "Skald's partitions, in place of its default", integer(1, 256));

timed(scenario("filled", "a full system against an empty one", filled))
  .option("--ended <count>", "ended sagas in the archive", integer(1), 1_000_000)
  .option("--waiting <count>", "sagas that wait for a signal", integer(1), 100_000);

profiled(timed(scenario("bookstore", "the bookstore with its real databases", bookstore)))
  .addOption(someOf("--databases <names>", databases, usualDatabases))
  .option("--processes <count>", "processes to spread the services over", integer(1, services.length), 1);

timed(scenario("cluster", "three brokers with three replicas, beside one broker", cluster)).addOption(fsyncDelay());

scenario("waiting", "the memory and restart time of an engine with waiting sagas", waiting)
  .option("--count <count>", "sagas that wait for a signal", integer(1), 100_000)
  .option("--clients <count>", "starts at once", integer(1), 256)
  .option("--sample <count>", "sagas to signal after the restart", integer(1), 1000)
  .addOption(timeOption("--rest <duration>", "idle time before memory is read", "20s"));

scenario("archive", "what a full archive costs an engine, from a generated index", archive)
  .option("--count <count>", "ended sagas", integer(1), 60_000_000)
  .option("--refs", "give every saga a ref, which doubles the index");

scenario("growth", "time and memory of one saga with 100 and with 1,000 items, signals or steps", growth)
  .addOption(someOf("--kinds <names>", growthKinds))
  .option("--sagas <count>", "sagas of 1,000 to take the mean of; those of 100 are ten times as many", integer(1), 3);

scenario("soak", "whether memory, storage and restart time level off", soak)
  .option("--minutes <number>", "length of the run", positive(24 * 60), 10)
  .option("--rate <count>", "sagas a second", integer(1), 1000)
  .addOption(
    timeOption(
      "--retention <duration>",
      "how long an ended saga is kept; a client retrying later runs it again",
      "30s",
    ),
  )
  .addOption(timeOption("--restart-every <duration>", "time between kills of the engine", "1m"))
  .addOption(timeOption("--sample-every <duration>", "time between samples", "5s"));

await program.parseAsync();

function scenario(name, description, run, options) {
  return program
    .command(name, options)
    .description(description)
    .option("--out <file>", "write the JSON here in place of printing it")
    .action(async ({ out, chart: chartPath, fsyncDelay: fsyncDelayMs, ...rest }) => {
      const settings = { ...rest, fsyncDelayMs };
      await prepare(settings);
      const result = { scenario: name, settings, machine: machine(), ...(await run(settings)) };
      if (result.engines) console.error(table(result));
      if (chartPath) save(chartPath, chart(result));
      const json = `${JSON.stringify(result, null, 2)}\n`;
      if (out) save(out, json);
      else process.stdout.write(json);
      if (result.passed === false) process.exitCode = 1;
    });
}

/** Fetches what is missing while there is still a network, and then leaves it. */
async function prepare({ engines }) {
  // This leaves SKALD_KEYS, so the cost of encryption is measured by setting it.
  forgetRealSystems();
  process.env.NATS_SERVER = await findNatsServer({ notify: console.error });
  const cwd = join(import.meta.dirname, "peers");
  if (engines?.some((name) => peers.includes(name))) {
    if (!existsSync(join(cwd, "node_modules/.package-lock.json"))) {
      execFileSync("npm", ["ci", "--ignore-scripts"], { cwd, stdio: ["ignore", 2, 2] });
    }
    await isolate();
  }
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => closeScopes().then(() => process.exit(130)));
}

function timed(command) {
  return command
    .option("--seconds <number>", "time with many clients; one client gets a quarter of it", positive(240), 10)
    .option("--warm-up-seconds <number>", "time with many clients before that", positive(240), 5)
    .option("--rounds <count>", "rounds to take the median of", integer(1), 3)
    .option("--clients <count>", "how many are many", integer(1), 256)
    .option("--chart <file>", "write an SVG chart");
}

function profiled(command) {
  return command
    .option(
      "--cpu-profile <file>",
      "write a .cpuprofile of Skald under many clients, of the last contender, which slows it",
    )
    .option("--profile-one-client", "with --cpu-profile, profile the time with one client instead")
    .addOption(
      new Option("--profile-of <role>", "whose profile").choices(["engine", "participants"]).default("engine"),
    );
}

function fsyncDelay() {
  return new Option("--fsync-delay <duration>", "add this to each fsync of every engine's storage").argParser(duration);
}

function timeOption(flags, description, byDefault) {
  const nonZero = (text) => duration(text) || refuse("It must be longer than 0.");
  return new Option(flags, description).argParser(nonZero).default(duration(byDefault), byDefault);
}

function someOf(flags, names, byDefault = names) {
  const parse = (text) =>
    list(text).every((name) => names.includes(name)) ? list(text) : refuse(`It takes ${names}.`);
  return new Option(flags, "which to run, separated by commas").argParser(parse).default(byDefault, String(byDefault));
}

function positive(most) {
  return (text) =>
    Number(text) > 0 && Number(text) <= most ? Number(text) : refuse(`It must be above 0, up to ${most}.`);
}

function refuse(message) {
  throw new InvalidArgumentError(message);
}

function machine() {
  const memoryGiB = Math.round(totalmem() / 2 ** 30);
  return {
    cores: availableParallelism(),
    arch: process.arch,
    memoryGiB,
    node: process.version,
    skald: manifest.version,
  };
}

function table({ settings, engines }) {
  const against = [...new Set(Object.values(engines).flatMap(({ dividedBy = {} }) => Object.keys(dividedBy)))];
  const head = [`sagas/s, ${settings.clients} clients`, "p50 ms", "p99 ms", "p50 ms, one client"];
  head.push(...against.map((name) => `times ${name}`));
  const rows = new Table({
    head: ["", ...head],
    colAligns: ["left", ...head.map(() => "right")],
    style: { head: [], border: [], compact: true },
  });
  for (const { label, perSecond, p50Ms, p99Ms, oneClientP50Ms, dividedBy } of Object.values(engines)) {
    const figures = [Math.round(perSecond), p50Ms, p99Ms, oneClientP50Ms].map(formatNumber);
    rows.push([label, ...figures, ...against.map((name) => dividedBy?.[name]?.throughput ?? "")]);
  }
  return rows.toString();
}

function save(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
}
