// After the faults: sees every saga to its end as an operator would, and gathers what the audit needs.
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { createClient } from "../../dist/index.js";
import { readLetters } from "../../dist/persistence/dead-letters.js";
import { retryWhileUnavailable } from "../../dist/transport/jetstream/api.js";
import { isRevived, lettersDue, mayBeLost } from "./audit.js";
import { hasEnded } from "./customers.js";

const requestsAtOnce = 64;
/** Longer than the longest back-off. */
const patienceMs = 90_000;

/**
 * Retries stuck sagas and abandons lost ones, until all have ended or none has for too long. Returns the number of retries.
 * A saga that was told to have ended before a loss may have been forgotten since, so all are looked at after one.
 */
export async function heal(bus, visits, losses = []) {
  const client = createClient(bus);
  let retries = 0;
  let open = visits.filter((visit) => !visit.told.some(hasEnded) || mayBeLost(visit, losses));
  for (let movedAt = Date.now(); open.length > 0 && Date.now() - movedAt < patienceMs; await sleep(250)) {
    const ended = await pLimit(requestsAtOnce).map(open, async (visit) => {
      const answer = await lookUp(client, visit);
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

/** Gives each visit its saga's `final` answer, and reads the dead letters and every workload's books. */
export async function gather(bus, visits, workloads, shop) {
  const client = createClient(bus);
  // In order of their start, so that neighbours share the archive's pages.
  await pLimit(requestsAtOnce).map(visits, async (visit) => {
    const answer = await lookUp(client, visit, { history: true });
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
  const due = visits.reduce((sum, { final, erasure }) => sum + (final && !erasure ? final.lettersDue.length : 0), 0);
  let letters = await allLetters(bus);
  for (let tries = 0; letters.length < due && tries < 20; tries++) {
    await sleep(500);
    letters = await allLetters(bus);
  }
  const books = {};
  for (const workload of workloads) books[workload.saga.name] = await workload.read(shop);
  return { visits, letters, books };
}

async function lookUp(client, { saga, id }, options) {
  try {
    return await client.get(saga, id, options);
  } catch (error) {
    if (error.code === "notFound") return undefined;
    throw error;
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
