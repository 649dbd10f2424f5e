import { defaultWarnAfterMs } from "../actors/engine.js";
import type { EngineReport, PartitionReport } from "../actors/surveys.js";
import { sagaIn } from "../choreography/event-type.js";
import { readFlows } from "../choreography/streams/flows.js";
import { SkaldError } from "../core/errors.js";
import { splitLabel } from "../core/labels.js";
import { standInVersion } from "../core/lost.js";
import { readNotices } from "../persistence/notices.js";
import type { Bus } from "../transport/bus.js";
import { checkEvents, type OutboxHealth, surveyEvents } from "./event-health.js";
import { findPauses, type PausedTarget, pausedAmong } from "./flow.js";
import { type Group, groupsOf } from "./list.js";
import { findLayout, type Layout, ownersOf, selectLive } from "./live.js";
import { findParticipants, silentAmong } from "./processes.js";
import { listSchedules } from "./schedules.js";
import { liveStatuses } from "./statuses.js";
import { reread } from "./stored.js";
import { streamProblems } from "./stream-problems.js";
import { counted } from "./words.js";

export interface VersionInUse {
  readonly saga: string;
  readonly version: number;
  readonly fingerprint: string;
  readonly live: number;
  /** How many engines have it loaded. */
  readonly engines: number;
}

export interface Health {
  readonly namespace: string;
  readonly healthy: boolean;
  readonly problems: readonly string[];
  /** Those of the problems that are not a group of stuck or stalled sagas. */
  readonly systemProblems: readonly string[];
  /** Those of the problems that concern events and outboxes. */
  readonly eventProblems: readonly string[];
  readonly engines: readonly Pick<EngineReport, "id" | "state" | "startedAt">[];
  readonly partitions: readonly (Partial<PartitionReport> & { readonly partition: number; readonly engine?: string })[];
  readonly versions: readonly VersionInUse[];
  /** Those that answer surveys, which a participant in another language does not. */
  readonly participants: readonly { readonly name: string; readonly replicas: number }[];
  /** Live sagas by status, each counted once. */
  readonly sagas: Readonly<Record<string, number>>;
  readonly groups: readonly Group[];
  readonly paused: readonly PausedTarget[];
  readonly outboxes: readonly OutboxHealth[];
}

export async function checkHealth(bus: Bus): Promise<Health> {
  const [layout, processes, reports] = await Promise.all([layoutOf(bus), findParticipants(bus), surveyEvents(bus)]);
  const { tallies, losses } = await selectLive(bus, layout, { statuses: liveStatuses, limit: 0 });
  const { engines } = layout;
  const labels = new Set([...engines.flatMap(({ definitions }) => definitions), ...tallies.map(({ label }) => label)]);
  const versions = [...labels]
    .filter((label) => splitLabel(label).version !== standInVersion)
    .sort((a, b) => a.localeCompare(b, "en", { numeric: true }))
    .map((label) => {
      const live = sum(tallies.filter((tally) => tally.label === label));
      const loaded = engines.filter(({ definitions }) => definitions.includes(label));
      return { ...splitLabel(label), live, engines: loaded.length };
    });
  const groups = groupsOf(tallies);
  const pauses = await findPauses(bus);
  const names = processes.flatMap(({ names }) => names);
  const events = await checkEvents(bus, reports, engines[0]?.warnAfterMs ?? defaultWarnAfterMs);
  const systemProblems = [
    ...(layout.needsEngine ? engineProblems(layout) : []),
    ...losses.map((loss) => `${loss}. Run skald audit`),
    ...versionProblems(versions, engines.length),
    ...events.problems,
    ...(await streamProblems(bus, layout.partitions)),
    ...(await noticeProblems(bus)),
    ...(layout.partitions > 0 ? await scheduleProblems(bus) : []),
  ];
  const problems = [
    ...systemProblems,
    ...groups
      .filter(({ status }) => status === "stuck" || status === "stalled")
      .map(({ saga, status, step, count }) => `${counted(count, `${saga} saga`)} ${status} at ${step}`),
  ];
  return {
    namespace: bus.subjects.namespace,
    healthy: problems.length === 0,
    problems,
    systemProblems,
    eventProblems: events.problems,
    engines: engines.map(({ id, state, startedAt }) => ({ id, state, startedAt })),
    partitions: Array.from({ length: layout.partitions }, (_, partition) => {
      const [owner] = ownersOf(layout, partition);
      return { partition, engine: owner?.id, ...owner?.partitions.find((served) => served.partition === partition) };
    }),
    versions,
    participants: [...new Set(names)]
      .sort()
      .map((name) => ({ name, replicas: names.filter((n) => n === name).length })),
    sagas: Object.fromEntries(liveStatuses.map((status) => [status, sum(groups.filter((g) => g.status === status))])),
    groups,
    paused: pausedAmong(pauses, pauses.keys()),
    outboxes: events.outboxes,
  };
}

/** A choreography has participants and events, and may never have had an engine. */
async function layoutOf(bus: Bus): Promise<Layout & { readonly needsEngine: boolean }> {
  try {
    return { ...(await findLayout(bus)), needsEngine: true };
  } catch (error) {
    const missing = error instanceof SkaldError && error.code === "notFound";
    const reactions = (missing ? await reread(() => readFlows(bus)) : []).flatMap((flow) => flow.reactions);
    if (reactions.length === 0) throw error;
    const needsEngine = reactions.some(({ on, starts }) => starts.length > 0 || (on && sagaIn(on)));
    return { partitions: 0, engines: [], needsEngine };
  }
}

async function noticeProblems(bus: Bus): Promise<string[]> {
  const open = (await reread(() => readNotices(bus))).filter(({ closed }) => !closed);
  const late = open.filter(({ cause }) => cause === "lateEffect").length;
  const restored = new Set(open.filter(({ cause }) => cause === "databaseRestored").map(({ message }) => message));
  return [...restored, ...(late > 0 ? [`${counted(late, "effect")} landed too late: see skald dead-letters`] : [])];
}

async function scheduleProblems(bus: Bus): Promise<string[]> {
  return (await listSchedules(bus)).flatMap(({ name, problem }) => (problem ? `schedule ${name}: ${problem}` : []));
}

function sum(items: readonly { readonly count: number }[]): number {
  return items.reduce((total, { count }) => total + count, 0);
}

function* engineProblems(layout: Layout): Generator<string> {
  const { engines, partitions } = layout;
  const held = engines.flatMap(({ troubles }) =>
    troubles.flatMap((trouble) => (trouble.held ? trouble.partition : [])),
  );
  const unowned = Array.from({ length: partitions }, (_, n) => n).filter(
    (n) => ownersOf(layout, n).length === 0 && !held.includes(n),
  );
  if (engines.length === 0) yield "no engine answers";
  else if (unowned.length > 0) yield `no engine serves partition ${unowned.join(", ")}`;
  for (const id of silentAmong(engines)) yield `engine ${id} does not answer`;
  for (const { id, state, troubles, conflict, lackedKey } of engines) {
    if (conflict) yield `engine ${id} takes no partition: ${conflict}`;
    if (lackedKey) yield `engine ${id} lacks key ${lackedKey}, with which another engine encrypts`;
    else if (state === "unfit") yield `engine ${id} cannot write to the log`;
    for (const { partition, message } of troubles.filter((trouble) => !trouble.held))
      yield `partition ${partition}: ${message}`;
  }
}

function* versionProblems(versions: readonly VersionInUse[], engines: number): Generator<string> {
  for (const { saga, version, live, engines: loaded } of versions) {
    if (live === 0 || loaded === engines) continue;
    yield `${saga} v${version} has ${counted(live, "live saga")}, and is loaded on ${loaded} of ${counted(engines, "engine")}`;
  }
}
