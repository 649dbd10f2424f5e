// Retry, resolve, cancel and abandon, for one saga or for all that a filter matches.
import { createHash, randomUUID } from "node:crypto";
import { hostname, userInfo } from "node:os";
import pLimit from "p-limit";
import { type Client, createClient } from "../client/client.js";
import { messageOf, SkaldError } from "../core/errors.js";
import type { Intervention } from "../core/inputs.js";
import { sagaKey } from "../core/names.js";
import type { Answer } from "../core/protocol.js";
import { partitionOf } from "../persistence/namespace.js";
import type { Listed } from "../persistence/selection.js";
import { retry } from "../runtime/retry.js";
import type { Bus } from "../transport/bus.js";
import { NoAnswer } from "../transport/requester.js";
import { findHeld } from "./held.js";
import { readJournal } from "./journal.js";
import { type Filter, type Group, listSagas, noLimit } from "./list.js";
import { type Mended, mendedFrom } from "./mended.js";
import { liveStatuses } from "./statuses.js";
import { countPartitions } from "./stored.js";

export type Remedy = Intervention;

export type Target = Pick<Listed, "saga" | "id" | "stuckSteps"> & { readonly undoing?: boolean };

export interface Plan {
  readonly targets: readonly Listed[];
  readonly groups: readonly Group[];
  /** How many matching sagas the remedy cannot help, by reason. */
  readonly passedOver: Readonly<Record<string, number>>;
}

/** How long a request is repeated while nobody listens: long enough for a partition to change hands. */
const absentForMs = 6000;
/** And while an engine is there but gives no answer, as in a broker's failover. */
const silentForMs = 30_000;
const atOnce = 64;

export function operatorName(): string {
  try {
    return `${userInfo().username}@${hostname()}`;
  } catch {
    // A container's user may have no name.
    return `uid ${process.getuid?.()}@${hostname()}`;
  }
}

/** The request got no answer, and may have been recorded. It is safe to repeat with the same `requestId`. */
export class Unconfirmed extends SkaldError {
  constructor(cause: SkaldError) {
    super("unavailable", `it may have been recorded, but no engine has confirmed that (${cause.message})`);
  }
}

export async function mendOne(bus: Bus, saga: string, id: string, remedy: Remedy): Promise<Answer> {
  const client = createClient(bus, { retryFor: 0, timeout: "5s" });
  const request = { ...remedy, requestId: remedy.requestId ?? randomUUID() };
  /** What has come in place of an answer so far. */
  const failures = new Set<NoAnswer["why"] | "refusal">();
  const mayRepeat = (error: unknown): boolean => {
    if (isPassing(error)) failures.add(error instanceof NoAnswer ? error.why : "refusal");
    return isPassing(error) && !bus.closed;
  };
  const attempts = (forMs: number): Promise<Answer> =>
    retry(() => send(client, saga, id, request), { mayRepeat, forMs });
  try {
    return await attempts(absentForMs);
  } catch (error) {
    if (!isPassing(error)) throw error;
    const silent = failures.has("timeout") || failures.has("disconnected");
    if (!silent && !failures.has("refusal")) {
      throw Object.assign(error, { message: `${error.message}: this needs a running engine` });
    }
    if (!silent && (await isHeld(bus, client, saga, id))) throw error;
  }
  return attempts(silentForMs - absentForMs).catch((error) => {
    throw isPassing(error) ? new Unconfirmed(error) : error;
  });
}

/**
 * Whether a resolve that does not say so is about an undo. It is only if nobody can have seen the saga stuck on its way
 * forward, at this step if one is named: a verdict that was meant for then must not land on an undo.
 */
export async function canOnlyMeanUndo(bus: Bus, saga: string, id: string, step?: string): Promise<boolean> {
  const { events } = await readJournal(bus, saga, id, { reveal: true });
  const turn = events.findIndex(({ type }) => type === "compensationStarted");
  const wasStuck = events
    .slice(0, turn)
    .some((event) => event.type === "stepStuck" && event.step === (step ?? event.step));
  return turn >= 0 && !wasStuck;
}

function isPassing(error: unknown): error is SkaldError {
  return error instanceof SkaldError && error.retryable;
}

/** A saga without its definition, or in a held partition, records nothing, and waiting does not change that. */
async function isHeld(bus: Bus, client: Client, saga: string, id: string): Promise<boolean> {
  try {
    const [held, partitions] = await Promise.all([findHeld(bus), countPartitions(bus)]);
    if (held.some(({ partition }) => partition === partitionOf(sagaKey(saga, id), partitions))) return true;
    return (await client.get(saga, id)).reasonCode === "definition";
  } catch {
    return false;
  }
}

function send(client: Client, saga: string, id: string, remedy: Remedy): Promise<Answer> {
  const request = { by: remedy.by, reason: remedy.reason, requestId: remedy.requestId };
  if (remedy.type === "cancel") return client.cancel(saga, id, request);
  if (remedy.type === "abandon") return client.abandon(saga, id, { ...request, reason: request.reason ?? "" });
  if (remedy.type === "retry") return client.retry(saga, id, { ...request, step: remedy.step });
  const { step, verdict, output, undoing } = remedy;
  return client.resolve(saga, id, { ...request, step, verdict, output, undoing });
}

function mendedByError(saga: string, id: string, thrown: unknown): Mended {
  const error = { code: thrown instanceof SkaldError ? thrown.code : "unavailable", message: messageOf(thrown) };
  const result = thrown instanceof Unconfirmed ? "unconfirmed" : thrown instanceof NoAnswer ? "unsent" : "refused";
  return { saga, id, result, why: error.message, error };
}

/** Finds the sagas that a remedy would be applied to, and changes nothing. A resolve is for one op, which `undoing` may name. */
export async function planMending(bus: Bus, type: Remedy["type"], filter: Filter, undoing?: boolean): Promise<Plan> {
  const fit = type === "cancel" ? liveStatuses : (["stuck"] as const);
  const { statuses = fit } = filter;
  const unfit = statuses.find((status) => !(fit as readonly string[]).includes(status));
  if (unfit)
    throw new SkaldError("invalid", `${type} is for ${type === "cancel" ? "live" : "stuck"} sagas, not ${unfit} ones`);
  // One verdict and one output cannot be right for different commands.
  if (type === "resolve" && (filter.saga === undefined || filter.step === undefined)) {
    throw new SkaldError("invalid", "to resolve in bulk, name the saga and the step");
  }
  const { rows, groups } = await listSagas(bus, { ...filter, statuses }, noLimit);
  const passedOver: Record<string, number> = {};
  const ofUndos = undoing ?? rows.find((row) => !obstacleTo(type, row))?.undoing;
  const targets = rows.filter((row) => {
    const obstacle = obstacleTo(type, row) ?? (type === "resolve" ? otherOp(row, ofUndos) : undefined);
    if (obstacle) passedOver[obstacle] = (passedOver[obstacle] ?? 0) + 1;
    return !obstacle;
  });
  return { targets, groups, passedOver };
}

function obstacleTo(type: Remedy["type"], { undoing, held, lost, committed, stuckSteps }: Listed): string | undefined {
  if (type === "abandon") return lost ? undefined : "whose journals are whole";
  if (lost) return "whose journals are not whole: look at each, then retry it by its id or abandon it";
  if (held) return "held until their definition is loaded";
  if (type === "cancel" && undoing) return "being undone already";
  if (type === "cancel" && committed) return "past their point of no return";
  return type === "resolve" && stuckSteps.length === 0 ? "stuck in their own code, with no step to resolve" : undefined;
}

/** `done` says of a run that its effect stands, and of an undo that it does not. */
function otherOp({ undoing }: Listed, ofUndos: boolean | undefined): string | undefined {
  if (undoing === ofUndos) return undefined;
  return `stuck at the step's ${undoing ? "undo" : "run"}, where the verdict means the opposite: resolve them afterwards`;
}

/**
 * With `remedy.step`, only the steps that the plan found stuck are touched, whatever the sagas have done since.
 * Each result is told to `onResult` as it comes.
 */
export async function mendAll(
  bus: Bus,
  targets: readonly Target[],
  remedy: Remedy,
  onResult?: (mended: Mended) => void,
): Promise<Mended[]> {
  const { requestId = randomUUID() } = remedy;
  // An outage must not cost every saga its whole wait.
  let unansweredInARow = 0;
  const mend = async ({ saga, id, stuckSteps, undoing }: Target): Promise<Mended> => {
    if (unansweredInARow >= atOnce / 2) {
      const why = "it was not sent, since no engine answers";
      return { saga, id, result: "unsent", why, error: { code: "unavailable", message: why } };
    }
    const stepwise = "step" in remedy && remedy.step !== undefined && stuckSteps.length > 0;
    const request = { ...remedy, requestId, undoing };
    const mended = await (stepwise
      ? mendSteps(bus, { saga, id, stuckSteps }, request)
      : tryToMend(bus, saga, id, request));
    unansweredInARow = isUnanswered(mended) ? unansweredInARow + 1 : 0;
    return mended;
  };
  return pLimit(atOnce).map(targets, async (target) => {
    const mended = await mend(target);
    onResult?.(mended);
    return mended;
  });
}

function tryToMend(bus: Bus, saga: string, id: string, remedy: Remedy): Promise<Mended> {
  return mendOne(bus, saga, id, remedy).then(mendedFrom, (error) => mendedByError(saga, id, error));
}

function isUnanswered({ result, error }: Mended): boolean {
  return result === "unsent" || (result === "unconfirmed" && error !== undefined);
}

/** A step that is refused, such as one that somebody else has mended, does not keep the others from their turn. */
async function mendSteps(bus: Bus, { saga, id, stuckSteps }: Target, remedy: Remedy): Promise<Mended> {
  const results: Mended[] = [];
  for (const step of stuckSteps) {
    const requestId = createHash("sha256").update(`${remedy.requestId} ${step}`).digest("base64url");
    const mended = await tryToMend(bus, saga, id, { ...remedy, step, requestId } as Remedy);
    results.push(mended);
    if (isUnanswered(mended)) break;
  }
  const failed = results.findLast(({ error }) => error);
  if (!failed) return results.at(-1) as Mended;
  const taken = results.filter(({ error }) => !error).length;
  if (taken === 0 || failed.result === "unconfirmed") return failed;
  return { ...failed, result: "partial", why: `${taken} of ${stuckSteps.length} steps took it (${failed.why})` };
}
