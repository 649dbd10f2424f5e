import pLimit from "p-limit";
import { readFlows } from "../choreography/streams/flows.js";
import { SkaldError } from "../core/errors.js";
import { asPublished, lettersRaised, storedForms } from "../core/letters.js";
import { checkName, sagaKey } from "../core/names.js";
import { type DeadLetter, isNotice, type Status } from "../core/protocol.js";
import { readLetters } from "../persistence/dead-letters.js";
import { readNotices } from "../persistence/notices.js";
import type { Bus } from "../transport/bus.js";
import { Code, hasCode } from "../transport/jetstream/api.js";
import { readJournal } from "./journal.js";
import { noLimit } from "./list.js";
import { findLayout, type Layout, selectLive } from "./live.js";
import { liveStatuses } from "./statuses.js";
import { readDefinitions, reread } from "./stored.js";

export interface ListedLetter extends DeadLetter {
  /** A letter is closed once its saga has ended, and a notice once a person has closed it. */
  readonly state: "open" | "closed";
  /** While it is open: its saga's status. */
  readonly status?: Status;
  /** Whether it is an open notice, or its saga is stuck and this is the latest word on why. */
  readonly needsOperator: boolean;
}

export interface LetterFilter {
  readonly saga?: string;
  readonly open?: boolean;
}

/** Open letters oldest first, then closed ones newest first. */
export async function listLetters(bus: Bus, { saga, open }: LetterFilter, layout?: Layout): Promise<ListedLetter[]> {
  if (saga !== undefined) checkName(saga, "the saga's name");
  const ofSagas = await sagaLetters(bus, layout ?? (await findLayout(bus)), saga);
  const notices = (await reread(() => readNotices(bus)))
    .filter((letter) => (saga ?? letter.saga) === letter.saga)
    .map(
      (letter): ListedLetter => ({
        ...letter,
        state: letter.closed ? "closed" : "open",
        needsOperator: !letter.closed,
      }),
    );
  const letters = [...notices, ...ofSagas];
  return [
    ...letters.filter(({ state }) => state === "open").sort((a, b) => a.at - b.at),
    ...letters.filter(({ state }) => state === "closed" && !open).sort((a, b) => b.at - a.at),
  ];
}

/** A mistyped name must not pass for one that has no letters. */
export async function requireKnownName(bus: Bus, name: string): Promise<void> {
  const definitions = await readDefinitions(bus).catch((error) => {
    if (!hasCode(error, Code.noStream)) throw error;
  });
  const flows = await reread(() => readFlows(bus));
  const sagas = [...(definitions?.values() ?? [])].map(({ saga }) => saga);
  const noticed = (await reread(() => readNotices(bus))).map(({ saga }) => saga);
  const names = new Set([...sagas, ...noticed, ...flows.map(({ participant }) => participant)]);
  if (names.has(name)) return;
  const known = [...names].join(", ") || "none";
  throw new SkaldError("notFound", `no saga, and no participant with events, is named ${name}; there are ${known}`);
}

async function sagaLetters(bus: Bus, layout: Layout, saga: string | undefined): Promise<ListedLetter[]> {
  const letters = await reread(async () => {
    const byId = new Map<string, DeadLetter>();
    for await (const chunk of readLetters(bus)) {
      for (const { letter } of chunk) if ((saga ?? letter.saga) === letter.saga) byId.set(letter.letterId, letter);
    }
    return [...byId.values()].filter((letter) => !isNotice(letter));
  });
  letters.push(...(await missingLetters(bus, layout, saga, letters)));
  const keys = [...new Set(letters.map(({ saga, id }) => sagaKey(saga, id)))];
  const { rows } = await selectLive(bus, layout, { statuses: liveStatuses, keys, limit: noLimit });
  const live = new Map(rows.map((row) => [sagaKey(row.saga, row.id), row]));
  const placeOf = ({ saga, id, step }: DeadLetter): string => `${sagaKey(saga, id)}\n${step}`;
  const latest = new Map(letters.toSorted((a, b) => a.at - b.at).map((letter) => [placeOf(letter), letter]));
  return letters.map((letter) => {
    const row = live.get(sagaKey(letter.saga, letter.id));
    // An id is free again after the retention, and a letter of its earlier run may outlast that.
    if (!row || letter.at < row.startedAt) return { ...letter, state: "closed", needsOperator: false };
    const stuckHere = row.status === "stuck" && (row.step === letter.step || row.stuckSteps.includes(letter.step));
    const needsOperator = stuckHere && latest.get(placeOf(letter)) === letter;
    return { ...letter, state: "open", status: row.status, needsOperator };
  });
}

/** An engine stores a lost letter again, but not at once, and none may be running. A stuck saga's must not wait for that. */
async function missingLetters(
  bus: Bus,
  layout: Layout,
  saga: string | undefined,
  stored: readonly DeadLetter[],
): Promise<DeadLetter[]> {
  const told = new Set(stored.filter(({ next }) => next === "operator").map(({ saga, id }) => sagaKey(saga, id)));
  const known = new Set(stored.map(({ letterId }) => letterId));
  const { rows } = await selectLive(bus, layout, { statuses: ["stuck"], saga, limit: noLimit });
  const untold = rows.filter((row) => !told.has(sagaKey(row.saga, row.id)));
  const raised = await pLimit(8).map(untold, async ({ saga, id }) => {
    const { events } = await readJournal(bus, saga, id);
    return lettersRaised(saga, id, events);
  });
  const isKnown = (letter: DeadLetter): boolean => storedForms(letter).some(({ letterId }) => known.has(letterId));
  return raised
    .flat()
    .filter((letter) => !isKnown(letter))
    .map(asPublished);
}
