// After the faults: sees every saga to its end as an operator would, and gathers what the audit needs.
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { createClient } from "../../dist/index.js";
import { readLetters } from "../../dist/persistence/dead-letters.js";
import { retryWhileUnavailable } from "../../dist/transport/jetstream/api.js";
import { isRevived, lettersDue, mayBeLost } from "./audit.js";
import { hasEnded } from "./customers.js";
import { LostPages, pageLostIn } from "./lost-pages.js";

const requestsAtOnce = 64;
/** Longer than the longest back-off. */
const patienceMs = 90_000;

/**
 * Retries stuck sagas and abandons lost ones, until all have ended or none has for too long. Returns the number of retries.
 * A saga that was told to have ended before a loss may have been forgotten since, so all are looked at after one.
 */
export async function heal(bus, visits, { losses = [], lostPages = new LostPages(bus) } = {}) {
  const client = createClient(bus);
  const lookUp = lookUpOn(bus, lostPages);
  await lostPages.mark(visits);
  let retries = 0;
  let open = visits.filter((visit) => !visit.told.some(hasEnded) || mayBeLost(visit, losses) || visit.lostPages);
  for (let movedAt = Date.now(); open.length > 0 && Date.now() - movedAt < patienceMs; await sleep(250)) {
    const ended = await pLimit(requestsAtOnce).map(open, async (visit) => {
      const answer = await lookUp(visit);
      if (answer?.status !== "stuck") return !answer || hasEnded(answer);
      visit.wasStuck = true;
      if (isRevived(visit, answer, losses)) return true;
      try {
        if (answer.reasonCode === "lost") return !!(await client.abandon(visit.saga, visit.id, { reason: "chaos" }));
        await client.retry(visit.saga, visit.id, { by: "chaos" });
        retries++;
      } catch (error) {
        // A late reply has moved it on.
        if (error.code !== "conflict" && error.code !== "tooLate") throw error;
      }
      return false;
    });
    if (ended.includes(true)) movedAt = Date.now();
    open = open.filter((_, index) => !ended[index]);
  }
  return retries;
}

/** Gives each visit its saga's `final` answer or the page that it is `refusedFor`, and reads the dead letters and every workload's books. */
export async function gather(bus, visits, workloads, shop, lostPages = new LostPages(bus)) {
  const lookUp = lookUpOn(bus, lostPages);
  // In order of their start, so that neighbours share the archive's pages.
  await pLimit(requestsAtOnce).map(visits, async (visit) => {
    const answer = await lookUp(visit, { history: true });
    if (!answer) return;
    const { status, version, step, startedAt, endedAt, erasedAt, reasonCode, output, failure, history } = answer;
    visit.final = {
      status,
      version,
      step,
      startedAt,
      endedAt,
      erasedAt,
      reasonCode,
      output,
      failure,
      lettersDue: lettersDue(history),
    };
  });
  await lostPages.mark(visits);
  const letters = await awaitLetters(bus, visits);
  const books = {};
  for (const workload of workloads) books[workload.saga.name] = await workload.read(shop);
  return { visits, letters, books };
}

/** The look-up gives nothing for a saga that is unknown, or whose id is refused for a lost page. */
function lookUpOn(bus, lostPages) {
  // A client that retries by itself would wait out each of those refusals.
  const client = createClient(bus, { retryFor: 0 });
  return async (visit, options) => {
    visit.refusedFor = undefined;
    for (const giveUpAt = Date.now() + patienceMs; ; await sleep(250)) {
      try {
        return await client.get(visit.saga, visit.id, options);
      } catch (error) {
        if (error.code === "notFound") return undefined;
        if (isRefusal(error)) {
          visit.refusedFor = lostPages.note(error.message);
          return undefined;
        }
        if (!error.retryable || Date.now() > giveUpAt) throw error;
      }
    }
  };
}

/** A partition that is held for a lost page names it too, and is served again after its release. */
function isRefusal({ message }) {
  return pageLostIn(message) && message.includes("this id is refused");
}

/** A letter that the broker has lost comes back at its partition's next review. */
async function awaitLetters(bus, visits) {
  const owed = visits.filter(({ final, erasure }) => !erasure && final?.lettersDue.length > 0);
  for (const giveUpAt = Date.now() + patienceMs; ; await sleep(500)) {
    const letters = await allLetters(bus);
    const counts = new Map();
    for (const { id } of letters) counts.set(id, (counts.get(id) ?? 0) + 1);
    if (owed.every(({ id, final }) => counts.get(id) >= final.lettersDue.length) || Date.now() > giveUpAt)
      return letters;
  }
}

/** A letter may be stored twice, under one id. */
function allLetters(bus) {
  return retryWhileUnavailable(AbortSignal.timeout(patienceMs), async () => {
    const letters = new Map();
    for await (const chunk of readLetters(bus)) for (const { letter } of chunk) letters.set(letter.letterId, letter);
    return [...letters.values()];
  });
}
