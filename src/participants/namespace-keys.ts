// A participant with a new database has no mark of its own to tell it that its namespace is encrypted, so it asks.
import { SkaldError } from "../core/errors.js";
import type { Bus } from "../transport/bus.js";
import { ask } from "../transport/wire.js";

const answerWithinMs = 2000;

/** The connections whose namespace had no keys when they asked. They serve on while keys are being rolled out. */
const excused = new WeakSet<Bus>();

/** Refuses a connection without keys if the engine has some. It passes if no engine answers, so it is called again before an owner's first command. */
export async function requireClearNamespace(bus: Bus): Promise<void> {
  if (bus.keys.given || excused.has(bus) || !bus.connected) return;
  const asking = ask<{ key?: string }>(bus, bus.subjects.ended("any"), { ids: [] }, answerWithinMs);
  const answer = await asking.catch(() => undefined);
  if (answer?.key) throw new SkaldError("invalid", bus.keys.lack(`namespace ${bus.subjects.namespace}`, answer.key));
  if (answer) excused.add(bus);
}
