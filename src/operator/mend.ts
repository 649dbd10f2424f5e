// Retry, resolve, cancel and abandon, for one saga or for all that a filter matches.
import { hostname, userInfo } from "node:os";
import pLimit from "p-limit";
import { type Client, createClient } from "../client/client.js";
import { type ErrorCode, messageOf, SkaldError } from "../core/errors.js";
import type { Abandon, Cancel, Resolve, Retry } from "../core/inputs.js";
import type { Answer, Status } from "../core/protocol.js";
import type { Listed } from "../persistence/selection.js";
import type { Bus } from "../transport/bus.js";
import { NoAnswer } from "../transport/requester.js";
import { type Filter, type Group, listSagas, noLimit } from "./list.js";
import { liveStatuses } from "./statuses.js";

export type Remedy = Retry | Resolve | Cancel | Abandon;

export interface Plan {
  readonly targets: readonly Listed[];
  readonly groups: readonly Group[];
  /** How many matching sagas the remedy cannot help, by reason. */
  readonly passedOver: Readonly<Record<string, number>>;
}

export interface Mended {
  readonly saga: string;
  readonly id: string;
  readonly status?: Status;
  readonly error?: { readonly code: ErrorCode; readonly message: string };
}

/** Long enough for a partition to change hands. */
const retryFor = "6s";
const atOnce = 64;

export function operatorName(): string {
  try {
    return `${userInfo().username}@${hostname()}`;
  } catch {
    // A container's user may have no name.
    return `uid ${process.getuid?.()}@${hostname()}`;
  }
}

export function mendOne(bus: Bus, saga: string, id: string, remedy: Remedy): Promise<Answer> {
  return send(createClient(bus, { retryFor, timeout: "5s" }), saga, id, remedy);
}

async function send(client: Client, saga: string, id: string, remedy: Remedy): Promise<Answer> {
  try {
    const author = { by: remedy.by, reason: remedy.reason };
    if (remedy.type === "cancel") return await client.cancel(saga, id, author);
    if (remedy.type === "abandon") return await client.abandon(saga, id, { ...author, reason: author.reason ?? "" });
    if (remedy.type === "retry") return await client.retry(saga, id, { ...author, step: remedy.step });
    const { step, verdict, output } = remedy;
    return await client.resolve(saga, id, { ...author, step, verdict, output });
  } catch (error) {
    if (!(error instanceof NoAnswer)) throw error;
    const advice =
      error.why === "noResponders"
        ? "this needs a running engine"
        : `the ${remedy.type} may have been recorded, so look at the saga before you repeat it`;
    throw Object.assign(error, { message: `${error.message}: ${advice}` });
  }
}

/** Finds the sagas that a remedy would be applied to, and changes nothing. */
export async function planMending(bus: Bus, type: Remedy["type"], filter: Filter): Promise<Plan> {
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
  const targets = rows.filter((row) => {
    const obstacle = obstacleTo(type, row);
    if (obstacle) passedOver[obstacle] = (passedOver[obstacle] ?? 0) + 1;
    return !obstacle;
  });
  return { targets, groups, passedOver };
}

function obstacleTo(type: Remedy["type"], { status, held, lost, committed, stuckSteps }: Listed): string | undefined {
  if (type === "abandon") return lost ? undefined : "whose journals are whole";
  if (lost) return "whose journals are not whole: look at each, then retry it by its id or abandon it";
  if (held) return "held until their definition is loaded";
  if (status === "compensating") return "being undone already";
  if (type === "cancel" && committed) return "past their point of no return";
  return type === "resolve" && stuckSteps.length === 0 ? "stuck in their own code, with no step to resolve" : undefined;
}

/** With `remedy.step`, only the steps that the plan found stuck are touched, whatever the sagas have done since. */
export async function mendAll(bus: Bus, targets: readonly Listed[], remedy: Remedy): Promise<Mended[]> {
  const client = createClient(bus, { retryFor, timeout: "5s" });
  let unreachable: NoAnswer | undefined;
  const mend = async ({ saga, id, stuckSteps }: Listed): Promise<Mended> => {
    if (unreachable) return { saga, id, error: { code: "unavailable", message: "not tried, since no engine answers" } };
    const stepwise = "step" in remedy && remedy.step !== undefined && stuckSteps.length > 0;
    let status: Status | undefined;
    try {
      for (const step of stepwise ? stuckSteps : [undefined]) {
        ({ status } = await send(client, saga, id, { ...remedy, step } as Remedy));
      }
      return { saga, id, status };
    } catch (error) {
      if (error instanceof NoAnswer && error.why !== "timeout") unreachable = error;
      const code = error instanceof SkaldError ? error.code : "unavailable";
      return { saga, id, error: { code, message: messageOf(error) } };
    }
  };
  return pLimit(atOnce).map(targets, mend);
}
