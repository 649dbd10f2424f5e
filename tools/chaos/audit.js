// Holds what customers were told, what the engine says now and the dead letters against the participants' own books.
import { isDeepStrictEqual } from "node:util";
import { partitionOf } from "../../dist/persistence/namespace.js";
import { hasEnded } from "./customers.js";
import { asBeforeErasure, erasureFaults } from "./erasures.js";

/** The engines' default. */
export const partitions = 8;

/** The errors that each request may get besides `busy` and `unavailable`. Only accepted sagas get any but a start. */
const fairErrors = {
  start: [],
  get: [],
  erase: [],
  otherStart: ["conflict"],
  cancel: ["tooLate"],
  signal: ["tooLate"],
  migrate: ["tooLate"],
};

/** What no loss excuses: an effect that landed twice, or one that was taken back from a saga that had paid. */
const neverExcused =
  /entries of kind|undone past|\(Paid\) holds|shows .*(hold.*hold|issue.*issue)|is paid, and .*release|has [2-9] confirm/;

/** Whether Skald reported a loss in this saga's partition, at a time when the saga is not known to have ended. */
export function mayBeLost({ saga, id, told, beganAt, final }, losses) {
  // A customer who gave up waiting never saw the end. Its saga must not be excused by every later loss.
  const survivedAt = final?.status === "abandoned" ? undefined : final?.endedAt;
  const endedAt = Math.min(told.find(hasEnded)?.at ?? Infinity, survivedAt ?? Infinity);
  return losses.some(
    ({ partition, from, to }) =>
      endedAt >= from && beganAt <= to && partitionOf(`${saga}/${id}`, partitions) === partition,
  );
}

/** A loss has brought an ended saga back to life, and its rows had given up their payloads. It must then be stuck. */
export function isRevived(visit, { status, reasonCode }, losses) {
  return status === "stuck" && reasonCode === "noRow" && visit.told.some(hasEnded) && mayBeLost(visit, losses);
}

function erasureMayBeLost({ saga, id, erasure }, losses) {
  return (
    !!erasure &&
    mayBeLost({ saga, id, told: [{ status: "completed", at: erasure.doneAt }], beganAt: erasure.askedAt }, losses)
  );
}

/** Whether its id is refused for a page that had it, or a release of its partition has given such a page up. */
function isOnLostPage({ saga, id, lostPages, refusedFor, final }, losses) {
  if (!lostPages) return false;
  if (refusedFor) return lostPages.includes(refusedFor);
  const isReleased = losses.some(({ partition }) => partition === partitionOf(`${saga}/${id}`, partitions));
  return isReleased && (!final || final.status === "abandoned");
}

/** How a reported loss has touched a saga, if it has. Anything that differs in another saga is a violation. */
export function lossOf(visit, losses) {
  const mayBeBehind = mayBeLost(visit, losses);
  if (isOnLostPage(visit, losses) && !(mayBeBehind && visit.final)) return "on a lost page";
  if (!mayBeBehind || visit.refusedFor) return undefined;
  if (visit.final && isRevived(visit, visit.final, losses)) return "stuck as lost";
  if (visit.final) return visit.final.status === "abandoned" ? "stuck as lost" : "went on";
  const acceptedAt = visit.told[0]?.at ?? Infinity;
  return visit.fate === "accepted" && losses.some(({ from, to }) => from <= acceptedAt && visit.beganAt <= to)
    ? "forgotten before any effect"
    : undefined;
}

/** Says what is wrong, one sentence a violation. */
export function audit({ visits, letters, books, losses = [] }, workloads) {
  // No fault restores a database.
  const found = letters
    .filter(({ cause }) => cause === "databaseRestored")
    .map(({ message }) => `a false alarm: ${message}`);
  const lettersOf = groupBy(letters, ({ id }) => id);
  for (const workload of workloads) {
    const { name } = workload.saga;
    const asFound = visits.filter(({ saga }) => saga === name);
    for (const visit of asFound) {
      const mayBeUndone = erasureMayBeLost(visit, losses) || isOnLostPage(visit, losses);
      for (const fault of erasureFaults(visit, mayBeUndone)) found.push(`${visit.id} ${fault}`);
    }
    const own = new Map(asFound.map((visit) => [visit.id, asBeforeErasure(visit)]));
    const { violations, outcomes } = workload.audit(books[name], own);
    for (const violation of violations) {
      const visit = own.get(new RegExp(`${name}-\\d+`).exec(violation)?.[0]);
      if (!visit || lossOf(visit, losses) !== "stuck as lost" || neverExcused.test(violation)) found.push(violation);
    }
    for (const id of outcomes.keys()) if (!own.has(id)) found.push(`${id} is in the books, and nobody started it`);
    for (const visit of own.values()) {
      const faults = faultsOf(visit, losses, outcomes.get(visit.id), lettersOf.get(visit.id) ?? []);
      for (const fault of faults) found.push(`${visit.id} ${fault}`);
    }
  }
  return found;
}

function* faultsOf(visit, losses, booked, letters) {
  const loss = lossOf(visit, losses);
  if (loss === "on a lost page") {
    yield* lostPageFaults(visit, mayBeLost(visit, losses), booked, letters);
  } else if (visit.refusedFor) {
    yield `is refused for page ${visit.refusedFor}, which has not lost it`;
  } else if (loss === "stuck as lost") {
    yield* lostLetterFaults(visit, letters);
  } else if (loss === "forgotten before any effect") {
    if (booked) yield "was forgotten, and left a trace in the books";
  } else if (loss) {
    // A start, a signal or a cancel that had led to no command may be gone. An end that was told is not.
    yield* fateFaults(visit, booked);
    yield* [...toldFaults({ ...visit, told: visit.told.filter(hasEnded), errors: [] })];
    // The journal and the letters go back together, so what the history still calls for is there or was sent again.
    const sent = letters.map(({ step, next }) => `${step} ${next}`);
    const missing = visit.erasure ? [] : visit.final.lettersDue.filter((due) => !sent.includes(due));
    if (missing.length > 0) yield `went on after a loss, and lacks the dead letters [${missing}]`;
  } else {
    yield* [...fateFaults(visit, booked), ...toldFaults(visit)];
    // An erasure deletes the saga's dead letters.
    if (!visit.erasure) yield* letterFaults(visit, letters);
  }
}

function* lostLetterFaults({ erasure }, letters) {
  if (!erasure && !letters.some(({ cause, reasonCode }) => cause === "lost" || reasonCode === "noRow"))
    yield "was lost, and has no dead letter for it";
}

/** The saga had ended, and only its journal is gone. So the end that its customer was told stands in for the engine's answer. */
function* lostPageFaults(visit, mayBeBehind, booked, letters) {
  const { fate, refusedFor, erasure, told } = visit;
  const final = told.find(hasEnded);
  if (final) yield* fateFaults({ fate, final }, booked);
  else if (fate === "refused") yield "was refused as busy, and ran all the same";
  if (visit.final) yield* lostLetterFaults(visit, letters);
  else if (!refusedFor && booked) yield "was forgotten, and left a trace in the books";
  // After a release, customers are told of the stuck saga that keeps the id.
  const isAllTold = refusedFor && !mayBeBehind;
  yield* toldFaults(isAllTold ? { ...visit, final } : { told: told.filter(hasEnded), errors: [], final });
  if (!mayBeBehind && !erasure) yield* causeFaults({ told: isAllTold ? told : [], final }, letters);
}

/** `booked` is the saga's outcome by the books alone, and absent if it left no trace there. */
function* fateFaults({ fate, final }, booked) {
  if (!final) {
    if (fate === "accepted") yield "was accepted, and the engine has lost it";
    else if (booked) yield "is unknown to the engine, and left a trace in the books";
    return;
  }
  if (fate === "refused") yield "was refused as busy, and ran all the same";
  if (!hasEnded(final)) return yield `never ended: it is ${final.status} at ${final.step}`;
  const { status, output, code } = booked ?? { status: "compensated" };
  if (final.status !== status) yield `is ${final.status} by the engine, and ${status} by the books`;
  else if (!isDeepStrictEqual(final.output, output)) {
    yield `returned ${JSON.stringify(final.output)}, and the books say ${JSON.stringify(output)}`;
  } else if (code && final.failure?.code !== code) {
    yield `failed with ${final.failure?.code} by the engine, and with ${code} by the books`;
  }
}

function* toldFaults({ told, errors, final }) {
  for (const { verb, code, message } of errors) {
    const fair = code === "busy" || code === "unavailable" || fairErrors[verb].includes(code);
    if (!fair) yield `got ${code} in answer to ${verb}: ${message}`;
    if (verb === "cancel" && code === "tooLate" && final?.status === "compensated") {
      yield "was too late to cancel, and was undone all the same";
    }
  }
  if (told.filter(({ created }) => created).length > 1) yield "was created twice";
  if (told.some(({ verb }) => verb === "otherStart")) yield "was started with another input, and there was no conflict";
  if (!final) return;
  const gist = ({ status, output, failure }) => JSON.stringify({ status, output, failure });
  for (const answer of told) {
    if (answer.verb === "migrate" && answer.version !== final.version)
      yield "was migrated, and has its old version again";
    if (answer.startedAt !== final.startedAt) yield "ran twice: its time of start changed";
    const broken = hasEnded(answer) ? gist(answer) !== gist(final) : answer.failure && final.status === "completed";
    if (broken) yield `was told ${gist(answer)}, and ended as ${gist(final)}`;
  }
}

/** The letters that a history calls for, each as `step next`. It goes by what befell the saga, not by letters raised. */
export function lettersDue(history) {
  const settled = history.some(({ type }) => type === "settleStarted");
  return history.flatMap(({ type, step, code }) => {
    if (type === "stepStuck" || type === "halted") return `${step} operator`;
    if (type === "settleStarted" && code !== "cancelled") return `${step} settling`;
    return type === "compensationStarted" && code === "timedOut" && !settled ? `${step} compensating` : [];
  });
}

function* letterFaults(visit, letters) {
  const sent = letters.map(({ step, next }) => `${step} ${next}`).sort();
  const due = (visit.final?.lettersDue ?? []).toSorted();
  if (String(sent) !== String(due)) yield `has the dead letters [${sent}], and should have [${due}]`;
  yield* causeFaults(visit, letters);
}

/** What can be said of a saga's letters without its history. */
function* causeFaults({ told, final, wasStuck }, letters) {
  const stuck = wasStuck || told.some(({ status }) => status === "stuck");
  if (stuck && !letters.some(({ next }) => next === "operator")) yield "was seen stuck, and has no dead letter for it";
  if (final?.failure?.code === "timedOut" && !letters.some(({ cause }) => cause === "timedOut")) {
    yield "timed out, and has no dead letter for it";
  }
  // Faults only ever cause silence. These two mean a wrong answer or a crash.
  for (const { cause, message } of letters) {
    if (cause === "error" || cause === "rejected") yield `got stuck with cause ${cause}: ${message}`;
  }
}

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
