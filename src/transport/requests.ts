// Reads what callers send. The saga's own schemas are applied later, by its actor.
import { type Delay, readDelay } from "../core/delayed-start.js";
import { SkaldError } from "../core/errors.js";
import type { Abandon, Author, Cancel, Replied, Requested, Resolve, Retry, Signalled } from "../core/inputs.js";
import { checkId, checkName } from "../core/names.js";
import type { Audited, PageLink } from "../core/page-links.js";
import { isMap, type Payload, toOptionalPayload, toPayload } from "../core/payload.js";
import type { LogPosition } from "../core/protocol.js";
import type { EraseRequest } from "./erase-request.js";
import type { Verb } from "./subjects.js";
import { readPosition, readReply } from "./wire.js";

const maxWaitMs = 3_600_000;
const maxTextLength = 2000;
const maxIdsPerQuestion = 2000;

export type Action =
  | {
      readonly type: "start";
      readonly sent: Payload;
      readonly ref?: string;
      readonly trace?: string;
      readonly delay?: Delay;
      /** From a schedule: after this time, it makes no saga. */
      readonly notAfter?: number;
    }
  | { readonly type: "get" }
  /** For operators: the journal from event number `from`, with its payloads, and the schema of `step`'s result. */
  | { readonly type: "inspect"; readonly from: number; readonly step?: string }
  | Cancel
  | Signalled
  | Replied
  | Retry
  | Resolve
  | Abandon
  | MigrateAction;

export interface MigrateAction extends Author {
  readonly type: "migrate";
  readonly from: number;
  readonly to: number;
  readonly preview: boolean;
}

export interface SagaRequest {
  readonly saga: string;
  readonly id: string;
  readonly action: Action;
  readonly waitMs: number;
  readonly until: string | undefined;
  readonly history: boolean;
}

/** Which of these sagas are no longer live? */
export interface EndedRequest {
  readonly saga: string;
  readonly ids: readonly string[];
  /** What the asker has seen of the logs. A log that lacks one of these cannot answer for any saga. */
  readonly witnessed: readonly LogPosition[];
}

export interface EndedAnswer {
  readonly ended: readonly string[];
  /** The present head of each partition that the ids lie in. */
  readonly positions: readonly LogPosition[];
  /** Present if the namespace was made in format 1. */
  readonly upgraded?: true;
  /** The id of the key with which the engine encrypts, if it does. */
  readonly key?: string;
}

/** One page of an operator's order to serve a held partition again. */
export interface ReleaseRequest {
  readonly page: number;
  readonly last: boolean;
  readonly by: string;
  readonly reason: string;
  readonly forgotten: readonly { readonly saga: string; readonly id: string; readonly message?: string }[];
  readonly witnessed: readonly LogPosition[];
  /** What the audit read of the partition. Its owner refuses a release without it. */
  readonly audited?: Audited;
}

/** Without `lines`, it is answered once the owner has stored again the lost tickets of its sagas that have their turn. */
export interface TicketsRequest {
  readonly tickets: true;
  /** Asks which of the partition's sagas have their turn in these lines. */
  readonly lines?: readonly string[];
}

export interface Holder {
  readonly line: string;
  readonly runId: string;
  readonly concurrency: number;
}

export interface TicketsAnswer {
  readonly holders?: readonly Holder[];
}

export type PartitionRequest = SagaRequest | EndedRequest | ReleaseRequest | EraseRequest | TicketsRequest;

export function readRequest(verb: Verb, saga: string, body: Record<string, unknown>, trace?: string): SagaRequest {
  const id = checkId(body.id);
  const waitMs = body.waitMs ?? 0;
  const history = body.history ?? false;
  if (typeof waitMs !== "number" || !(waitMs >= 0 && waitMs <= maxWaitMs)) {
    throw new SkaldError("invalid", `waitMs must be a number from 0 to ${maxWaitMs}`);
  }
  if (typeof history !== "boolean") throw new SkaldError("invalid", "history must be true or false");
  return { saga, id, action: readAction(verb, body, trace), waitMs, until: text(body, "until"), history };
}

function readAction(verb: Verb, body: Record<string, unknown>, trace: string | undefined): Action {
  switch (verb) {
    case "start": {
      if (body.input === undefined) throw new SkaldError("invalid", "input is required");
      const ref = body.ref === undefined || body.ref === null ? undefined : checkId(body.ref, "ref");
      return { type: "start", sent: toPayload(body.input, "input"), ref, trace, delay: readDelay(body) };
    }
    case "get":
      return { type: "get" };
    case "cancel":
      return { type: "cancel", ...requested(body) };
    case "signal": {
      const name = text(body, "name");
      if (!name) throw new SkaldError("invalid", "name is required");
      return {
        type: "signal",
        name,
        signalId: checkId(body.signalId, "signalId"),
        data: toOptionalPayload(body.data, "data"),
        by: text(body, "by"),
        reason: text(body, "reason"),
      };
    }
    case "complete": {
      const reply = readReply(body.reply);
      if (reply.outcome !== "done" && reply.outcome !== "rejected") {
        throw new SkaldError("invalid", "reply.outcome must be done or rejected");
      }
      return { type: "replied", key: checkId(body.key, "key"), op: "run", reply };
    }
    case "admin.retry":
      return { type: "retry", step: text(body, "step"), ...requested(body) };
    case "admin.resolve": {
      const { verdict } = body;
      if (verdict !== "done" && verdict !== "failed") throw new SkaldError("invalid", "verdict must be done or failed");
      const output = toOptionalPayload(body.output, "output");
      const undoing = body.undoing ?? undefined;
      if (undoing !== undefined && typeof undoing !== "boolean")
        throw new SkaldError("invalid", "undoing must be true or false");
      return { type: "resolve", verdict, output, undoing, step: text(body, "step"), ...requested(body) };
    }
    case "admin.abandon":
      return { type: "abandon", ...requested(body), reason: requiredText(body, "reason") };
    case "admin.migrate":
      return readMigration(body);
    case "admin.inspect":
      return {
        type: "inspect",
        from: Number.isSafeInteger(body.from) ? Math.max(0, body.from as number) : 0,
        step: text(body, "step"),
      };
  }
}

function readMigration(body: Record<string, unknown>): MigrateAction {
  const [from, to] = ["from", "to"].map((field) => {
    if (Number.isSafeInteger(body[field]) && (body[field] as number) > 0) return body[field];
    throw new SkaldError("invalid", `${field} must be a version, a whole number from 1`);
  }) as [number, number];
  const preview = body.preview ?? false;
  if (typeof preview !== "boolean") throw new SkaldError("invalid", "preview must be true or false");
  const reason = preview ? undefined : requiredText(body, "reason");
  return { type: "migrate", from, to, preview, by: text(body, "by"), reason };
}

function requested(body: Record<string, unknown>): Requested {
  const given = body.requestId ?? undefined;
  const requestId = given === undefined ? undefined : checkId(given, "requestId");
  return { by: text(body, "by"), reason: text(body, "reason"), requestId };
}

export function readEndedRequest(saga: string, body: Record<string, unknown>): EndedRequest {
  const ids = list(body.ids, "ids").map((id) => checkId(id));
  return { saga, ids, witnessed: list(body.witnessed ?? [], "witnessed").map(readPosition) };
}

export function readReleaseRequest(body: Record<string, unknown>): ReleaseRequest {
  const page = body.page ?? 0;
  if (!Number.isSafeInteger(page)) throw new SkaldError("invalid", "page must be a whole number");
  const forgotten = list(body.forgotten, "forgotten").map((item) => {
    if (!isMap(item)) throw new SkaldError("invalid", "each forgotten saga must have a saga and an id");
    return { saga: checkName(item.saga, "saga"), id: checkId(item.id), message: text(item, "message") };
  });
  return {
    page: page as number,
    last: body.last === true,
    by: text(body, "by") ?? "",
    reason: requiredText(body, "reason"),
    forgotten,
    witnessed: list(body.witnessed ?? [], "witnessed").map(readPosition),
    audited: body.audited === undefined ? undefined : readAudited(body.audited),
  };
}

function readAudited(value: unknown): Audited {
  if (!isMap(value) || typeof value.logChecksum !== "number")
    throw new SkaldError("invalid", "audited must have the number logChecksum");
  const { logChecksum, tips, forgiven } = value;
  return { logChecksum, tips: pageLinks(tips, "tips"), forgiven: pageLinks(forgiven, "forgiven") };
}

function pageLinks(value: unknown, field: string): PageLink[] {
  const isLink = (link: unknown): boolean => Array.isArray(link) && link.length === 2 && link.every(Number.isFinite);
  if (Array.isArray(value) && value.every(isLink)) return value;
  throw new SkaldError("invalid", `${field} must be a list of pages, each with its sequence and its time`);
}

function list(value: unknown, field: string): unknown[] {
  if (Array.isArray(value) && value.length <= maxIdsPerQuestion) return value;
  throw new SkaldError(
    "invalid",
    `${field} must be a list of up to ${maxIdsPerQuestion} ${field === "ids" ? "ids" : "items"}`,
  );
}

function requiredText(body: Record<string, unknown>, field: string): string {
  const value = text(body, field);
  if (value?.trim()) return value;
  throw new SkaldError("invalid", `${field} is required`);
}

export function text(body: Record<string, unknown>, field: string): string | undefined {
  const value = body[field];
  if (value === undefined || value === null) return undefined;
  if (typeof value === "string" && value.length <= maxTextLength) return toPayload(value, field) as string;
  throw new SkaldError("invalid", `${field} must be a string of up to ${maxTextLength} characters`);
}
