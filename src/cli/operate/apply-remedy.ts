import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline/promises";
import { SkaldError } from "../../core/errors.js";
import type { Answer } from "../../core/protocol.js";
import { maskAnswer } from "../../operator/journal.js";
import type { Filter } from "../../operator/list.js";
import {
  canOnlyMeanUndo,
  mendAll,
  mendOne,
  operatorName,
  type Plan,
  planMending,
  type Remedy,
  Unconfirmed,
} from "../../operator/mend.js";
import {
  groupMended,
  isAchieved,
  type Mended,
  type MendedGroup,
  mendedFrom,
  mendedWords,
} from "../../operator/mended.js";
import { counted } from "../../operator/words.js";
import type { Bus } from "../../transport/bus.js";
import { withBus } from "../connection.js";
import { exitCodeOf, exitCodes } from "../exit.js";
import { groupLines, rowLines } from "../render/list.js";
import { jsonLine, print, printable } from "../render/output.js";
import { outcomeOf } from "../render/trace.js";
import { filterOf } from "./filter.js";
import type { RemedyFlags } from "./remedy-options.js";

const previewRows = 5;
const maxUnfinishedShown = 10;

export async function applyRemedy(
  saga: string | undefined,
  id: string | undefined,
  flags: RemedyFlags,
  bare: Remedy,
): Promise<void> {
  const remedy = {
    ...bare,
    by: flags.by ?? operatorName(),
    reason: flags.reason,
    requestId: flags.requestId ?? randomUUID(),
  };
  const filter = filterOf(saga, flags);
  const { status, ref, olderThan, newerThan, all, step, dryRun } = flags;
  const picks = [status, ref, olderThan, newerThan, all, flags.saga].some((flag) => flag !== undefined);
  if (saga === undefined || id === undefined) {
    // An id that a script left empty must not turn into every saga.
    if (!picks && step === undefined) throw new SkaldError("invalid", "give a saga and its id, a filter, or --all");
    return withBus(flags, (bus) => inBulk(bus, filter, flags, remedy));
  }
  if (picks || dryRun || ((remedy.type === "cancel" || remedy.type === "abandon") && step !== undefined)) {
    throw new SkaldError("invalid", "filters, --all and --dry-run are for acting in bulk: leave out the id, or them");
  }
  const answer = await withBus(flags, async (bus) => maskAnswer(bus, await singly(bus, saga, id, remedy))).catch(
    (error) => {
      if (error instanceof Unconfirmed) error.message += `. ${repeatAdvice(remedy.requestId)}`;
      throw error;
    },
  );
  const mended = mendedFrom(answer);
  const words = printable(`${saga}/${id} ${mendedWords(remedy.type, mended)}`);
  print(flags, answer, () => `${words}. It is ${outcomeOf(answer)}`);
  process.exitCode = exitCodeFor(mended);
}

/** The journal is read only once an engine has answered: reading it from the streams needs the keys, and waits for no takeover. */
async function singly(bus: Bus, saga: string, id: string, remedy: Remedy): Promise<Answer> {
  if (remedy.type !== "resolve" || remedy.undoing) return mendOne(bus, saga, id, remedy);
  try {
    return await mendOne(bus, saga, id, { ...remedy, undoing: false });
  } catch (error) {
    if (!(error instanceof SkaldError && error.code === "conflict")) throw error;
    if (await canOnlyMeanUndo(bus, saga, id, remedy.step)) return mendOne(bus, saga, id, { ...remedy, undoing: true });
    if (error.field === "undoing") error.message += ". Look at it again, and add --undo if you mean the undo";
    throw error;
  }
}

async function inBulk(bus: Bus, filter: Filter, flags: RemedyFlags, remedy: Remedy): Promise<void> {
  const plan = await planMending(bus, remedy.type, filter, "undoing" in remedy ? remedy.undoing : undefined);
  const { targets } = plan;
  const verdict = remedy.type === "resolve" ? ` as ${remedy.verdict}` : "";
  const action = `${remedy.type} ${counted(targets.length, "saga")}${verdict}`;
  for (const line of preview(plan)) console.error(line);
  if (flags.dryRun || targets.length === 0) {
    return print(flags, targets, () => (targets.length > 0 ? `This would ${action}.` : `Nothing to ${remedy.type}.`));
  }
  if (!flags.yes) await confirm(action);
  report(await mendAll(bus, targets, remedy), flags, remedy);
}

function* preview({ targets, groups, passedOver }: Plan): Generator<string> {
  if (groups.length > 0) yield* ["These match:", ...groupLines(groups)];
  for (const [reason, count] of Object.entries(passedOver)) yield `Left alone: ${count.toLocaleString("en")} ${reason}`;
  if (targets.length === 0) return;
  yield* ["", ...rowLines(targets.slice(0, previewRows))];
  if (targets.length > previewRows) yield `and ${(targets.length - previewRows).toLocaleString("en")} more`;
}

export async function confirm(action: string): Promise<void> {
  if (!process.stdin.isTTY) throw new SkaldError("invalid", `there is no terminal to ask on: add --yes to ${action}`);
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  // Ctrl-C and Ctrl-D close it with the question open.
  const closed = new Promise<string>((resolve) => terminal.once("close", () => resolve("")));
  const answer = await Promise.race([terminal.question(`\nReally ${action}? [y/N] `).catch(() => ""), closed]);
  terminal.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Error("not confirmed, so nothing was changed");
}

function report(results: readonly Mended[], flags: RemedyFlags, { type, requestId }: Remedy): void {
  const groups = groupMended(type, results);
  const lineOf = ({ sagas, words }: MendedGroup): string =>
    printable(`${sagas.length.toLocaleString("en")} of ${counted(results.length, "saga")}: ${words}`);
  console.log(flags.json ? jsonLine(results) : groups.map(lineOf).join("\n"));
  const unfinished = results.filter((mended) => !isAchieved(mended));
  for (const mended of unfinished.slice(0, maxUnfinishedShown))
    console.error(printable(`${mended.saga}/${mended.id}: ${mendedWords(type, mended)}`));
  if (unfinished.length > maxUnfinishedShown)
    console.error(`and ${unfinished.length - maxUnfinishedShown} more; --json lists them all`);
  if (results.some(({ result, error }) => result === "unconfirmed" && error)) console.error(repeatAdvice(requestId));
  process.exitCode = results.reduce((worst, mended) => Math.max(worst, exitCodeFor(mended)), 0);
}

function exitCodeFor(mended: Mended): number {
  if (mended.error) return exitCodeOf(new SkaldError(mended.error.code, ""));
  if (isAchieved(mended)) return exitCodes.ok;
  return mended.result === "unaffected" ? exitCodes.refused : exitCodes.unfinished;
}

function repeatAdvice(requestId: string | undefined): string {
  return printable(`To repeat it safely, add --request-id ${requestId}`);
}
