// A process of participants' answers to the questions that engines and operators put to every process.
import { commandName } from "../core/contract.js";
import { SkaldError } from "../core/errors.js";
import type { ActorReport } from "../runtime/worker.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import type { KeyCounts } from "../transport/keys.js";
import { answerSurvey, type FromProcess, processId } from "../transport/survey.js";
import { testify } from "./barrier/testimony.js";
import type { Participant } from "./implement.js";
import type { RowSummary } from "./stores/ledger.js";

/** One process's answer to the survey `participants`. */
export interface ParticipantsReport extends FromProcess {
  readonly names: readonly string[];
  /** Each as `<participant>.<command>`. */
  readonly commands: readonly string[];
  readonly actors: readonly ActorReport[];
  /** Whether it answers the survey `rows`. */
  readonly listsRows?: boolean;
  /** Whether it answers the survey `keys`. */
  readonly countsKeys?: boolean;
}

/** The survey `rows`, which only the process that it names answers: these keys' rows, or else the page after a key. */
export interface RowsQuestion {
  readonly process: string;
  readonly command: string;
  readonly keys?: readonly string[];
  readonly after?: string;
}

export interface RowsAnswer {
  /** In the order of the database. A page is empty only at the end. */
  readonly rows: readonly RowSummary[];
  /** A saga that ended at or before this time may have had its rows pruned. */
  readonly prunedUpTo: number;
}

/** The answer to the survey `keys`, which names a `process` and a `participant`, and says whether to `count`. */
export interface KeysAnswer {
  /** The ids of the keys with which it writes rows and events. */
  readonly writes: readonly string[];
  readonly counts?: KeyCounts;
}

export const maxRowsPerAnswer = 500;

/** `served` gives the participants that are being served now. Returns a function that ends the answering. */
export function answerParticipantSurveys(
  bus: Bus,
  served: () => readonly Participant[],
  report: () => ActorReport[],
  keepRowsMs: number,
): () => void {
  const id = processId();
  const stops = [
    answerSurvey(bus, "participants", (): ParticipantsReport => {
      const commands = served().flatMap(({ contract }) => Object.values(contract).map(commandName));
      return {
        id,
        names: served().map(({ name }) => name),
        commands,
        actors: report(),
        listsRows: true,
        countsKeys: true,
      };
    }),
    answerSurvey(bus, "positions", async (question) => ({ id, ...(await testify(bus, served(), question)) })),
    answerSurvey(bus, "rows", (question) =>
      question.process === id ? listRows(bus, served(), question as unknown as RowsQuestion, keepRowsMs) : undefined,
    ),
    answerSurvey(bus, "keys", async ({ process, participant, count }): Promise<KeysAnswer | undefined> => {
      const cipher = served().find(({ name }) => name === participant)?.store.cipher;
      if (process !== id) return undefined;
      const writes = new Set([bus.keys, cipher?.keys ?? bus.keys].map(({ current = "" }) => current));
      return { writes: [...writes], counts: count ? await cipher?.count() : undefined };
    }),
  ];
  return () => {
    for (const stop of stops) stop();
  };
}

async function listRows(
  bus: Bus,
  participants: readonly Participant[],
  { command, keys, after = "" }: RowsQuestion,
  keepRowsMs: number,
): Promise<RowsAnswer> {
  // By the participant's name alone, since live sagas may have done a command that has left the contract.
  const ledger = participants.find(({ name }) => String(command).startsWith(`${name}.`))?.store.ledger;
  if (!ledger) throw new SkaldError("notFound", "this process does not serve that command's participant");
  const isText = (value: unknown): boolean => typeof value === "string";
  if (
    keys ? !(Array.isArray(keys) && keys.every(isText) && keys[0] && keys.length <= maxRowsPerAnswer) : !isText(after)
  ) {
    throw new SkaldError("invalid", `give 1 to ${maxRowsPerAnswer} keys, or the key after which to go on`);
  }
  const scope = { command, namespace: bus.subjects.namespace };
  let rows = await (keys ? ledger.find(scope, keys) : ledger.page(scope, after, maxRowsPerAnswer));
  while (!keys && rows.length > 1 && encode({ rows }, "json").length > 0.9 * bus.maxPayload) {
    rows = rows.slice(0, rows.length / 2);
  }
  // Format 1 pruned without a record.
  return { rows, prunedUpTo: Math.max((await ledger.horizon(scope.namespace)).endedAt, Date.now() - keepRowsMs) };
}
