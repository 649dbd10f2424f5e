// The operator's other duty: erasing ended sagas now and then, whatever faults are raging.
import { setTimeout as sleep } from "node:timers/promises";
import { createClient, SkaldError } from "../../dist/index.js";
import { hasEnded } from "./customers.js";

const pauseMs = 2000;
/** Few enough that the chosen saga's page is still one that subscribers are reading. */
const newest = 200;

/** Gives each visit that it picks an `erasure`: `{ askedAt, doneAt }`. */
export async function keepErasing(bus, visits, random, isOver) {
  const client = createClient(bus, { retryFor: "8s", timeout: "2s" });
  for (; !isOver(); await sleep(pauseMs)) {
    // A checkout is left alone, since its mail is audited and may be due. It shares its page with those that are erased.
    const due = visits
      .slice(-newest)
      .filter(({ saga, told, erasure }) => saga !== "checkout" && told.some(hasEnded) && !erasure?.doneAt);
    if (due.length > 0) await erase(client, random.pick(due));
  }
}

export async function erase(client, visit) {
  visit.erasure ??= { askedAt: Date.now() };
  try {
    await client.erase(visit.saga, visit.id, { by: "chaos", reason: "chaos" });
    visit.erasure.doneAt = Date.now();
  } catch (error) {
    if (!(error instanceof SkaldError)) throw error;
    visit.errors.push({ verb: "erase", code: error.code, message: error.message });
  }
}

/** What is wrong with a saga's erasure. `mayBeLost` says whether a reported loss may have taken it back. */
export function* erasureFaults({ erasure, final }, mayBeLost) {
  if (final?.erasedAt === undefined) {
    if (final && erasure?.doneAt && !mayBeLost) yield "was erased, and has its payloads again";
  } else if (!erasure) yield "is erased, and nobody asked for that";
  else if (final.output !== undefined || final.failure?.data !== undefined)
    yield "is erased, and still shows a payload";
}

/** The visit with the payloads that its customer was told before the erasure, which the books must agree with. */
export function asBeforeErasure(visit) {
  if (!visit.erasure) return visit;
  const { output, failure } = visit.told.find(hasEnded);
  const restore = (answer) =>
    answer?.erasedAt === undefined
      ? answer
      : { ...answer, output, failure: answer.failure && { ...failure, ...answer.failure } };
  const isRefusedStart = ({ verb, message }) => verb === "start" && message.includes("was erased");
  const errors = visit.errors.filter((error) => !isRefusedStart(error));
  return { ...visit, final: restore(visit.final), told: visit.told.map(restore), errors };
}
