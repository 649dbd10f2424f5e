// One op of one step on its way to a verdict: when it is sent, sent again, and given up. The engine and the simulator
// both drive this machine. They own the clock, the network and the queues, and it owns the rules.

import prettyMs from "pretty-ms";
import { attemptMs, backoffMs, pollMs } from "./backoff.js";
import { cannotFail } from "./definition.js";
import { type Delivery, movedTo } from "./delivery-state.js";
import { messageOf } from "./errors.js";
import type { Expired, Failed, Replied } from "./inputs.js";
import { Misfit } from "./misfit.js";
import type { Op, Reply, RetryReply } from "./protocol.js";
import { maxErrorsPerOp } from "./replies.js";
import type { Task } from "./state.js";

export interface DeliveryTerms {
  readonly address: string;
  readonly stepTimeoutMs: number;
  readonly warnAfterMs: number;
  /** When Skald's last outage ended. An op from before then is owed an attempt. */
  readonly backAt: number;
  /** The simulator lets the back-off grow without its cap, so that a day of retries takes a few dozen attempts. */
  readonly cappedBackoff: boolean;
}

/** An outage may have lost the messages on their way, or moved the clock under every back-off. */
export type OutageLoss = "nothing" | "messages" | "clock";

export type DeliveryEvent =
  /** Its turn in the queue has come. */
  | { readonly type: "turn" }
  /** The time that `wakeAt` gave has come. */
  | { readonly type: "due" }
  | { readonly type: "replied"; readonly reply: Reply }
  /** The broker says that nobody listens. */
  | { readonly type: "unheard" }
  /** `pausedMs` is all the time that it has stood still, and Infinity while it is paused. */
  | { readonly type: "pausesChanged"; readonly pausedMs: number }
  | { readonly type: "outageEnded"; readonly lost: OutageLoss };

export type DeliveryAction =
  | { readonly type: "send"; readonly attempt: number }
  | { readonly type: "tell"; readonly input: Replied | Failed | Expired }
  | { readonly type: "warn" };

export interface Transition {
  readonly delivery: Delivery;
  readonly actions: readonly DeliveryAction[];
}

const nothing: readonly DeliveryAction[] = [];

export function beginDelivery(task: Task, op: Op, terms: DeliveryTerms): Delivery {
  const { step, key, since, limitMs, halts, lastError, deferred } = task;
  const mustSucceed = op !== "run" || cannotFail(task.kind);
  return {
    step,
    key,
    op,
    address: terms.address,
    since,
    limitMs,
    halts,
    pausedMs: 0,
    attemptMs: attemptMs(mustSucceed ? Math.min(terms.stepTimeoutMs, limitMs) : limitMs),
    cappedBackoff: terms.cappedBackoff,
    stage: "queued",
    standing: since <= terms.backAt ? "owedAnAttempt" : "untried",
    attempts: lastError?.attempt ?? 0,
    nextAt: Infinity,
    graceUntil: 0,
    owedUntil: terms.backAt + limitMs,
    excusedLateness: false,
    warnAt: deferred ? Infinity : since + terms.warnAfterMs,
    deferred,
    lastError,
    errorsRecorded: lastError?.count ?? 0,
  };
}

/** When the op's time is up. */
export function expiresAt(delivery: Delivery): number {
  const { stage, standing, graceUntil, owedUntil } = delivery;
  if (stage === "paused") return Infinity;
  if (standing !== "owedAnAttempt") return Math.max(dueAt(delivery), graceUntil);
  return stage === "queued" ? Math.max(dueAt(delivery), owedUntil) : Infinity;
}

/** When the delivery next needs the event `due`. */
export function wakeAt(delivery: Delivery): number {
  if (delivery.stage === "paused") return Infinity;
  return Math.min(repeatAt(delivery), expiresAt(delivery), delivery.warnAt);
}

/** `random` lies between 0 and 1, and spreads the repeats. */
export function advance(delivery: Delivery, event: DeliveryEvent, now: number, random: number): Transition {
  if (event.type === "pausesChanged") return stay(withPauses(delivery, event.pausedMs, now));
  if (delivery.stage === "paused") {
    if (event.type !== "replied") return stay(delivery);
    const replied = onReply(delivery, event.reply, now, random);
    return { ...replied, delivery: { ...replied.delivery, stage: "paused" } };
  }
  switch (event.type) {
    case "turn":
      return delivery.stage === "queued" ? send(delivery, now) : stay(delivery);
    case "due":
      return onDue(delivery, now);
    case "replied":
      return onReply(delivery, event.reply, now, random);
    case "unheard":
      return delivery.stage === "sent" ? onUnheard(delivery, now, random) : stay(delivery);
    case "outageEnded": {
      const again = event.lost === "clock" || (event.lost === "messages" && delivery.stage === "sent");
      return stay({ ...owed(delivery, now), stage: again ? "queued" : delivery.stage });
    }
  }
}

/** What a saga is told of a reply that no delivery waits for. One that is stuck or settling may still want a verdict. */
export function lateReply(key: string, op: Op, reply: Reply): Replied | undefined {
  return reply.outcome === "retry" || reply.outcome === "pending" ? undefined : { type: "replied", key, op, reply };
}

/** A verdict that the saga's schemas refuse counts as this failed attempt. */
export function misfit(error: unknown): RetryReply {
  const detail = error instanceof Misfit ? error.detail : messageOf(error);
  return { outcome: "retry", code: "invalid", message: `the reply does not fit the contract: ${detail}` };
}

function dueAt({ since, limitMs, pausedMs }: Delivery): number {
  return since + limitMs + pausedMs;
}

function ageMs({ since, pausedMs }: Delivery, now: number): number {
  return now - since - pausedMs;
}

function owed(delivery: Delivery, now: number): Delivery {
  return { ...delivery, standing: "owedAnAttempt", owedUntil: now + delivery.limitMs };
}

function withPauses(before: Delivery, pausedMs: number, now: number): Delivery {
  if (pausedMs === Infinity) return { ...before, stage: "paused" };
  const warnAt = before.warnAt + pausedMs - before.pausedMs;
  if (before.stage !== "paused") return { ...before, pausedMs, warnAt };
  return { ...owed(before, now), pausedMs, warnAt, stage: "queued" };
}

function repeatAt(delivery: Delivery): number {
  const { stage, standing, nextAt } = delivery;
  if (stage === "queued") return Infinity;
  return standing === "owedAnAttempt" && stage !== "sent" ? Math.min(nextAt, dueAt(delivery)) : nextAt;
}

function stay(delivery: Delivery): Transition {
  return { delivery, actions: nothing };
}

function send(before: Delivery, now: number): Transition {
  const nextAt = now + before.attemptMs;
  const attempts = before.attempts + 1;
  const graceUntil = before.standing === "tried" ? before.graceUntil : nextAt;
  const delivery = movedTo("sent", nextAt, before);
  delivery.standing = "tried";
  delivery.attempts = attempts;
  delivery.graceUntil = graceUntil;
  return { delivery, actions: [{ type: "send", attempt: attempts }] };
}

function onDue(before: Delivery, now: number): Transition {
  if (now >= before.warnAt) {
    const { delivery, actions } = onDue({ ...before, warnAt: Infinity }, now);
    return { delivery, actions: [{ type: "warn" }, ...actions] };
  }
  const { stage, address } = before;
  if (now >= expiresAt(before)) {
    const missedItsTime = stage !== "sent" && repeatAt(before) < expiresAt(before);
    if (!missedItsTime || before.excusedLateness) return expire(before, now);
    return stay({ ...owed(before, now), stage: "queued", excusedLateness: true });
  }
  if (now < repeatAt(before)) return stay(before);
  const owedUntil = Math.max(before.owedUntil, now + before.attemptMs);
  const queued: Delivery = { ...before, stage: "queued", owedUntil };
  if (stage !== "sent") return stay(queued);
  return recordError(
    queued,
    { code: "noAnswer", message: `no answer on ${address} within ${prettyMs(before.attemptMs)}` },
    now,
  );
}

/** The saga has the last word. Should it disagree, under a clock that stepped back, it is told again later. */
function expire(before: Delivery, now: number): Transition {
  const { step, address } = before;
  const withoutDebt = before.attempts > 0 ? "tried" : "untried";
  const standing = before.standing === "owedAnAttempt" ? withoutDebt : before.standing;
  const nextAt = now + before.attemptMs;
  const error: Partial<AttemptFailure> | undefined =
    standing === "untried"
      ? { code: "queued", message: `its turn to be sent on ${address} never came` }
      : before.lastError;
  return {
    delivery: { ...before, stage: "reported", standing, nextAt, graceUntil: nextAt },
    actions: [{ type: "tell", input: { type: "expired", step, lastError: error?.message, lastCode: error?.code } }],
  };
}

function onReply(before: Delivery, reply: Reply, now: number, random: number): Transition {
  const { key, op, cappedBackoff } = before;
  if (reply.outcome === "retry") {
    const delayMs = Math.max(reply.afterMs ?? 0, backoffMs(ageMs(before, now), random, cappedBackoff));
    return recordError({ ...before, stage: "backingOff", nextAt: now + delayMs }, reply, now);
  }
  const actions: DeliveryAction[] = [{ type: "tell", input: { type: "replied", key, op, reply } }];
  if (reply.outcome !== "pending") {
    return { delivery: movedTo("reported", now + before.attemptMs, before), actions };
  }
  const deferred = op === "run";
  const nextAt = now + pollMs(ageMs(before, now), before.attemptMs, random, cappedBackoff);
  return {
    delivery: { ...before, stage: "polling", nextAt, deferred, warnAt: deferred ? Infinity : before.warnAt },
    actions: before.deferred ? nothing : actions,
  };
}

/** After an outage the participant may be a moment behind Skald, so it is asked a few times within the grace. */
function onUnheard(before: Delivery, now: number, random: number): Transition {
  const delayMs = backoffMs(ageMs(before, now), random, before.cappedBackoff);
  const nextAt = now + (now < before.graceUntil ? Math.min(delayMs, before.attemptMs / 4) : delayMs);
  const message = `nobody is listening on ${before.address}`;
  return recordError({ ...before, stage: "backingOff", nextAt }, { code: "unheard", message }, now);
}

type AttemptFailure = Pick<RetryReply, "message" | "code" | "final">;

/** Repeats do not wake the saga. It hears only of the first few different errors, and of one that is final. */
function recordError(before: Delivery, { message, code, final }: AttemptFailure, now: number): Transition {
  const { key, op, attempts: attempt, errorsRecorded } = before;
  const lastError = { message, code, at: now };
  const isNews = final || (message !== before.lastError?.message && errorsRecorded < maxErrorsPerOp);
  if (!isNews) return stay({ ...before, lastError });
  return {
    delivery: { ...before, lastError, errorsRecorded: errorsRecorded + 1 },
    actions: [{ type: "tell", input: { type: "failed", key, op, attempt, message, code, final } }],
  };
}
