// A participant with a new database has no mark of its own to tell it that its namespace is encrypted, so it asks.

import { AttemptError } from "../core/causes.js";
import { messageOf, SkaldError } from "../core/errors.js";
import type { Bus } from "../transport/bus.js";
import { isDenied, NoAnswer } from "../transport/requester.js";
import { ask } from "../transport/wire.js";

const answerWithinMs = 2000;

/** The connections whose namespace had no keys when they asked. They serve on while keys are being rolled out. */
const excused = new WeakSet<Bus>();

/** Refuses a connection without keys if the engine has some. At a start no engine need answer, since each owner's first command asks again. */
export function requireClearNamespace(bus: Bus): Promise<void> {
  return askForKey(bus, () => true);
}

/** The same, where there is no later question. It passes in silence only if no engine is there, as in `skald verify-participant`. */
export function confirmClearNamespace(bus: Bus): Promise<void> {
  return askForKey(bus, (error) => (error instanceof NoAnswer ? error.why === "noResponders" : isDenied(error)));
}

async function askForKey(bus: Bus, mayPass: (error: unknown) => boolean): Promise<void> {
  if (bus.keys.given || excused.has(bus)) return;
  const asking = bus.connected
    ? ask<{ key?: string }>(bus, bus.subjects.ended("any"), { ids: [] }, answerWithinMs)
    : Promise.reject(new NoAnswer("", "disconnected"));
  const answer = await asking.catch((error) => {
    if (mayPass(error)) return undefined;
    throw new AttemptError("unconfirmed", `no engine has said whether the namespace is encrypted: ${messageOf(error)}`);
  });
  if (answer?.key) throw new SkaldError("invalid", bus.keys.lack(`namespace ${bus.subjects.namespace}`, answer.key));
  if (answer) excused.add(bus);
}
