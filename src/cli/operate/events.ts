// What show, graph and retry do for events.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pLimit from "p-limit";
import { type Flow, graphOf } from "../../choreography/flow.js";
import { readFlows } from "../../choreography/streams/flows.js";
import { mendEventLetter } from "../../choreography/streams/letter-actions.js";
import { SkaldError } from "../../core/errors.js";
import { cycleLines, flowChart, listEventLetters, readEventTimeline } from "../../operator/events.js";
import { requireKnownName } from "../../operator/letters.js";
import { operatorName } from "../../operator/mend.js";
import { goneWords, planEventLetters } from "../../operator/mend-letters.js";
import { flowchart } from "../../operator/mermaid.js";
import { counted } from "../../operator/words.js";
import { serving } from "../../participants/implement.js";
import { type ConnectionFlags, withBus } from "../connection.js";
import { createLogger } from "../logger.js";
import { type JsonFlag, maskedHint, type RevealFlag } from "../options.js";
import { letterLines, timelineLines } from "../render/events.js";
import { print, printable } from "../render/output.js";
import { loadApp } from "../service/load-app.js";
import { confirm } from "./apply-remedy.js";
import type { RemedyFlags } from "./remedy-options.js";

const previewRows = 5;

export async function showEvents(correlationId: string, flags: ConnectionFlags & JsonFlag & RevealFlag): Promise<void> {
  const timeline = await withBus(flags, (bus) => readEventTimeline(bus, correlationId, flags));
  if (timeline.masked) console.error(maskedHint);
  print(flags, timeline, () => timelineLines(timeline, flags).join("\n"));
}

export async function graphEvents(flags: ConnectionFlags & JsonFlag & { readonly module?: string }): Promise<void> {
  const graph = graphOf(flags.module === undefined ? await withBus(flags, readFlows) : await flowsIn(flags.module));
  if (graph.nodes.length === 0) throw new SkaldError("notFound", "no participant publishes or subscribes to events");
  const mermaid = flowchart([flowChart(graph)]);
  print(flags, { mermaid, ...graph }, () => mermaid);
  for (const line of cycleLines(graph)) console.error(printable(`Cycle: ${line}`));
  if (graph.cycles.length === 0) console.error("There is no cycle.");
}

/** Participants open their databases as they load, so they get a folder that is thrown away. */
async function flowsIn(module: string): Promise<Flow[]> {
  const dataDir = mkdtempSync(join(tmpdir(), "skald-graph-"));
  try {
    const logger = await createLogger("silent");
    const { participants, close } = await loadApp(module, { dataDir, role: "participants", logger });
    await close();
    return participants.map((participant) => participant[serving].registry.flow);
  } finally {
    rmSync(dataDir, { recursive: true, force: true });
  }
}

export async function retryEvents(
  participant: string | undefined,
  letterId: string | undefined,
  flags: RemedyFlags & { readonly discard?: boolean },
): Promise<void> {
  const { status, saga, step, ref, olderThan, newerThan, reason, by = operatorName(), all, discard } = flags;
  if ([status, saga, step, ref, olderThan, newerThan].some((flag) => flag !== undefined)) {
    throw new SkaldError("invalid", "filters are for sagas, and not for --events");
  }
  // An id that a script left empty must not turn into every letter.
  if ((letterId === undefined) !== (all === true)) {
    throw new SkaldError("invalid", "give either a participant and a letter's id, or --all");
  }
  await withBus(flags, async (bus) => {
    const found = await listEventLetters(bus, participant);
    if (found.length === 0 && participant !== undefined) await requireKnownName(bus, participant);
    const remedy = { action: discard ? "discard" : "retry", by, reason } as const;
    const { chosen, leftAlone } = all
      ? planEventLetters(found, remedy.action)
      : { chosen: found.filter(({ letter }) => letter.letterId === letterId), leftAlone: [] };
    for (const line of leftAlone) console.error(line);
    if (!all && chosen.length === 0) throw new SkaldError("notFound", `${participant} has no dead letter ${letterId}`);
    const letters = chosen.map(({ letter }) => letter);
    const action = `${remedy.action} ${counted(letters.length, "dead letter")}`;
    if (all && letters.length > 0) console.error(letterLines(letters.slice(0, previewRows), Date.now()).join("\n"));
    if (flags.dryRun) return print(flags, letters, () => `This would ${action}.`);
    if (all && letters.length > 0 && !flags.yes) await confirm(action);
    const taken = await pLimit(16).map(chosen, (stored) => mendEventLetter(bus, stored, remedy));
    const mended = letters.filter((_, index) => taken[index]);
    if (mended.length < letters.length) console.error(goneWords(letters.length - mended.length));
    print(
      flags,
      mended,
      () => `${counted(mended.length, "dead letter")} ${discard ? "discarded" : "queued for another attempt"}`,
    );
  });
}
