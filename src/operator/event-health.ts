// What `skald status` says of outboxes, subscriptions and their dead letters.
import type { EventReport } from "../choreography/service.js";
import { readFlows } from "../choreography/streams/flows.js";
import { countEventLetters } from "../choreography/streams/letters.js";
import { eventStream } from "../choreography/streams/streams.js";
import { readLags, readRetryBacklog, readSubscriptions } from "../choreography/streams/subscriber-lag.js";
import type { EventsReport } from "../choreography/survey.js";
import { droppedBy } from "../choreography/witness/position.js";
import type { Bus } from "../transport/bus.js";
import { findStream } from "../transport/jetstream/streams.js";
import { survey } from "../transport/survey.js";
import { reread } from "./stored.js";
import { counted, span } from "./words.js";

export interface OutboxHealth {
  readonly participant: string;
  /** Absent if no process serves the participant, since only its database knows. */
  readonly rows?: number;
  readonly oldestAt?: number;
}

export interface EventHealth {
  readonly problems: string[];
  readonly outboxes: OutboxHealth[];
}

/** Longer than the election of a stream's leader. */
const troubleAfterMs = 15_000;

export async function surveyEvents(bus: Bus): Promise<EventReport[]> {
  const answers = await survey<EventsReport>(bus, "events", { withinMs: bus.timings.surveyParticipantsMs });
  return answers.flatMap(({ participants }) => participants);
}

export async function checkEvents(
  bus: Bus,
  reports: readonly EventReport[],
  warnAfterMs: number,
): Promise<EventHealth> {
  const [flows, letters, lagging, lost] = await Promise.all([
    reread(() => readFlows(bus)),
    countEventLetters(bus),
    lagProblems(bus, warnAfterMs),
    reread(() => lossProblems(bus)),
  ]);
  const senders = flows.filter(({ reactions }) =>
    reactions.some(({ publishes, starts }) => publishes.length + starts.length > 0),
  );
  const outboxes = outboxesOf(
    reports,
    senders.map(({ participant }) => participant),
  );
  const now = Date.now();
  const stalled = outboxes.flatMap(({ participant, rows = 0, oldestAt = now }) =>
    now - oldestAt > warnAfterMs
      ? [`the outbox of ${participant} has ${counted(rows, "unsent message")}, the oldest for ${span(now - oldestAt)}`]
      : [],
  );
  const troubles = reports.flatMap(({ participant, troubles }) =>
    troubles
      .filter(({ since }) => now - since > Math.min(troubleAfterMs, warnAfterMs))
      .map(({ task, message }) => `${participant} fails at ${task}: ${message}`),
  );
  const open = letters > 0 ? [`${counted(letters, "dead letter")} of events: see skald dead-letters`] : [];
  return { problems: [...open, ...lost, ...lagging, ...stalled, ...new Set(troubles)], outboxes };
}

/** Replicas, and participants that share a database, report the same rows. The fullest view of each outbox counts. */
function outboxesOf(reports: readonly EventReport[], senders: readonly string[]): OutboxHealth[] {
  const names = new Set([...senders, ...reports.flatMap(({ outbox }) => outbox.map(({ source }) => source))]);
  return [...names].sort().map((participant) => {
    const views = reports
      .map((report) => ({ report, groups: report.outbox.filter(({ source }) => source === participant) }))
      .filter(({ report, groups }) => report.participant === participant || groups.length > 0)
      .map(({ groups }) => groups);
    if (views.length === 0) return { participant };
    const rows = Math.max(...views.map((groups) => groups.reduce((sum, { count }) => sum + count, 0)));
    return {
      participant,
      rows,
      oldestAt: rows > 0 ? Math.min(...views.flat().map(({ oldestAt }) => oldestAt)) : undefined,
    };
  });
}

/** What `stalled` is for a saga: no dead letter yet, and no progress either. */
async function lagProblems(bus: Bus, warnAfterMs: number): Promise<string[]> {
  const [lags, retries] = await reread(() => Promise.all([readLags(bus), readRetryBacklog(bus)]));
  const now = Date.now();
  const problems = lags
    .filter(({ since }) => now - since > warnAfterMs)
    .map(({ participant, name, since }) => `${participant} is ${span(now - since)} behind on ${name}`);
  if (retries && now - retries.since > warnAfterMs) {
    problems.push(`${counted(retries.count, "event")} being retried, the oldest for ${span(now - retries.since)}`);
  }
  return problems;
}

/** A subscriber raises the dead letter itself, so this is for one that is away. A retired one has no consumer. */
async function lossProblems(bus: Bus): Promise<string[]> {
  // The stream first: a trim that comes later is then not taken for a loss.
  const info = await findStream(bus, eventStream(bus, "events"));
  if (!info) return [];
  const [flows, subscriptions] = await Promise.all([readFlows(bus), readSubscriptions(bus)]);
  return flows.flatMap(({ participant, progress = [] }) =>
    progress
      .filter(({ topic, seq }) => seq < droppedBy(info) && subscriptions.includes(`${participant}=${topic}`))
      .map(
        ({ topic }) => `${info.config.name} has lost events before ${participant} had looked through them for ${topic}`,
      ),
  );
}
