import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import { unstarted } from "../../core/state.js";
import { type ChartPart, flowchart, sagaChart } from "../../operator/mermaid.js";
import { stepViews } from "../../operator/steps.js";
import type { CatalogEntry } from "../../persistence/catalog.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { createLogger } from "../logger.js";
import { integer, type JsonFlag, jsonOption } from "../options.js";
import { print } from "../render/output.js";
import { dataDirOf } from "../service/options.js";

interface GraphFlags extends ConnectionFlags, JsonFlag {
  readonly events?: boolean;
  readonly module?: string;
  readonly sagaVersion?: number;
}

export function registerGraph(program: Command): void {
  withConnection(
    program
      .command("graph")
      .description("draw sagas, or the flow of events, as a Mermaid flowchart")
      .argument("[saga]", "the saga's name (default: all)")
      .argument("[id]", "draw this one, with what has become of each step")
      .option("--events", "draw who reacts to which event, and report cycles")
      .option("--module <module>", "read the definitions from a file, or bookstore, and not from the server")
      .option("--saga-version <number>", "the version to draw (default: the newest)", integer(1))
      .addOption(jsonOption()),
  ).action(graph);
}

async function graph(saga: string | undefined, id: string | undefined, flags: GraphFlags): Promise<void> {
  const { module, sagaVersion } = flags;
  if (flags.events) {
    if (saga ?? sagaVersion) throw new SkaldError("invalid", "--events draws all events, and takes no saga");
    return (await import("../operate/events.js")).graphEvents(flags);
  }
  if (saga !== undefined && id !== undefined) {
    if (module ?? sagaVersion) throw new SkaldError("invalid", "a saga with an id is drawn as it was started");
    return graphRun(saga, id, flags);
  }
  const all = module === undefined ? await storedDefinitions(flags) : await definitionsIn(module);
  const wanted = all.filter(
    (entry) => (saga ?? entry.saga) === entry.saga && (sagaVersion ?? entry.version) === entry.version,
  );
  if (wanted.length === 0) {
    const known = all.map(({ saga, version }) => `${saga} v${version}`).join(", ") || "none";
    throw new SkaldError("notFound", `there is no such saga to draw; there are ${known}`);
  }
  const newest = wanted.filter(
    ({ saga, version }) => !wanted.some((other) => other.saga === saga && other.version > version),
  );
  const parts = newest.map(({ saga, version, outline }): ChartPart => {
    const steps = stepViews(outline, { state: unstarted(saga, ""), attempts: [], pauses: new Map(), now: 0 });
    return sagaChart(`${saga} v${version}`, steps, false);
  });
  const mermaid = flowchart(parts);
  print(flags, { mermaid, sagas: newest }, () => mermaid);
}

async function graphRun(saga: string, id: string, flags: GraphFlags): Promise<void> {
  const { readJournal } = await import("../../operator/journal.js");
  const { explain } = await import("../../operator/explain.js");
  const { steps, status, deadlineAt } = await withBus(flags, async (bus) => {
    const journal = await readJournal(bus, saga, id);
    return explain(bus, journal, journal.events.length);
  });
  const deadline = deadlineAt === undefined ? "" : `, deadline ${new Date(deadlineAt).toISOString()}`;
  const mermaid = flowchart([sagaChart(`${saga}/${id}, ${status}${deadline}`, steps, true)]);
  print(flags, { mermaid, steps }, () => mermaid);
}

async function storedDefinitions(flags: GraphFlags): Promise<CatalogEntry[]> {
  const { countPartitions, readDefinitions } = await import("../../operator/stored.js");
  return withBus(flags, async (bus) => {
    await countPartitions(bus);
    return [...(await readDefinitions(bus)).values()];
  });
}

async function definitionsIn(module: string): Promise<CatalogEntry[]> {
  const { loadApp } = await import("../service/load-app.js");
  const logger = await createLogger("silent");
  const { sagas, close } = await loadApp(module, { dataDir: dataDirOf(module, {}), role: "engine", logger });
  await close();
  return sagas.map(({ name, version, fingerprint, outline }) => ({ saga: name, version, fingerprint, outline }));
}
