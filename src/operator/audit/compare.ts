// One saga's journals against its rows. Sagas move during an audit, so each rule is safe in one order of reading only.
import { commandKey } from "../../core/command-key.js";
import type { RowSummary } from "../../participants/stores/ledger.js";
import type { Disagreement, FoundStep } from "./findings.js";
import type { Run, RunStep } from "./run.js";

const stepsNamed = 8;

/**
 * What the rows know and the journals do not. The rows must have been read first: a command is sent only once its cause
 * is durable, so a journal that is read later has to have it.
 */
export function rowsAhead(
  runs: readonly Run[],
  rows: readonly RowSummary[],
  mayHaveExpired: (rowsOfRun: readonly RowSummary[]) => boolean,
): Disagreement[] {
  if (runs.some(({ runId }) => runId === "")) return [];
  const found: Disagreement[] = [];
  for (const [runId, own] of byRun(rows)) {
    const run = runs.find((each) => each.runId === runId);
    if (run) {
      const steps = new Map(run.steps.map((step) => [step.key, step]));
      const unknown = own.filter((row) => isAhead(row, steps.get(row.key)));
      if (unknown.length === 0 || run.givenUp) continue;
      found.push(about(unknown, "journalBehind", `its journal is ${run.status}, and does not know that`));
    } else if (runs.some(({ givenUp }) => givenUp) || mayHaveExpired(own)) {
      // Somebody has been told, or the retention has passed.
    } else if (runs.length > 0) {
      found.push(about(own, "secondRun", "another run of this id has no journal, and in that run"));
    } else {
      found.push(about(own, "noSaga", "it has no journal, but"));
    }
  }
  return found;
}

function byRun(rows: readonly RowSummary[]): Map<string, RowSummary[]> {
  const runs = new Map<string, RowSummary[]>();
  for (const row of rows) {
    const runId = row.key.slice(0, -commandKey("", row.step).length);
    const own = runs.get(runId) ?? [];
    own.push(row);
    runs.set(runId, own);
  }
  return runs;
}

function isAhead({ state, undoStartedAt }: RowSummary, step: RunStep | undefined): boolean {
  if (!step) return true;
  if (step.phase === "undoing" || step.phase === "undone") return false;
  const wasGivenUp = state === "fenced" && (step.phase === "running" || step.phase === "interrupted");
  return wasGivenUp || state === "undone" || undoStartedAt !== undefined;
}

function about(rows: readonly RowSummary[], kind: Disagreement["kind"], opening: string): Disagreement {
  const ordered = rows.toSorted((a, b) => a.startedAt - b.startedAt);
  const said = ordered.slice(0, stepsNamed).map((row) => `${row.step} is ${stateOf(row)} at ${row.command}`);
  if (rows.length > stepsNamed) said.push(`and ${rows.length - stepsNamed} more steps have rows`);
  const steps = ordered.map(({ step, command, key, state }): FoundStep => ({ step, command, key, row: state }));
  return { kind, message: `${opening} ${said.join(", ")}`, steps };
}

function stateOf({ state, undoStartedAt }: RowSummary): string {
  if (state === "intent") return "in doubt";
  return state === "done" && undoStartedAt !== undefined ? "being undone" : state;
}

/**
 * What a journal knows of one step and its row does not. The row must have been read last: a participant answers only
 * after its commit. `prunedUpTo` is the latest end of a saga whose rows may have been pruned.
 */
export function rowBehind(
  { status, endedAt = Infinity }: Pick<Run, "status" | "endedAt">,
  { step, command, key, phase, wasDone, byHand }: RunStep,
  row: RowSummary | undefined,
  prunedUpTo: number,
): Disagreement | undefined {
  // A person may have done or undone a step without its participant. That it never ran, a row can disprove.
  if (byHand) return phase === "fenced" && row?.state === "done" ? differ("effectStands", "failed") : undefined;
  if (!row && endedAt <= prunedUpTo) return undefined;
  const stands = row?.state === "done" || row?.state === "intent" || row?.state === "pending";
  const takenBack = phase === "undone" || phase === "fenced" || phase === "rejected";
  if (takenBack && stands) return differ("effectStands", phase);
  return wasDone && row?.state !== "done" && row?.state !== "undone" ? differ("noRow", "done") : undefined;

  function differ(kind: Disagreement["kind"], journaled: string): Disagreement {
    const has = row ? `has it as ${stateOf(row)}` : "has no row for it";
    const message = `its journal is ${status} and has ${step} as ${journaled}, but ${command} ${has}`;
    return { kind, message, steps: [{ step, command, key, row: row?.state }] };
  }
}

/** What is wrong among the journals themselves. An id stays taken for `takenForMs` after its run has ended. */
export function journalFaults(runs: readonly Run[], takenForMs: number): Disagreement[] {
  const ordered = runs.toSorted((a, b) => a.startedAt - b.startedAt);
  return ordered.flatMap((run, index): Disagreement[] => {
    if (run.givenUp) return [];
    if (run.runId === "") return [{ kind: "unreadable", message: "its journal cannot be read", steps: [] }];
    const earlier = ordered[index - 1];
    if (!earlier || run.startedAt >= (earlier.endedAt ?? Infinity) + takenForMs) return [];
    const [first, second] = [earlier, run].map(
      ({ status, startedAt }) => `${new Date(startedAt).toISOString()} (${status})`,
    );
    const steps = [...earlier.steps, ...run.steps].map(({ step, command, key }) => ({ step, command, key }));
    return [{ kind: "secondRun", message: `it was started at ${first}, and again at ${second}`, steps }];
  });
}
