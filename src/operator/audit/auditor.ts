import { newestOf } from "../../core/log-position.js";
import { sagaKey, splitSagaKey } from "../../core/names.js";
import type { LogPosition } from "../../core/protocol.js";
import type { RowSummary } from "../../participants/stores/ledger.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import { type Namespace, partitionOf, readNamespace } from "../../persistence/namespace.js";
import type { Bus } from "../../transport/bus.js";
import { findHeld, type HeldPartition } from "../held.js";
import { reread } from "../stored.js";
import { journalFaults, rowBehind, rowsAhead } from "./compare.js";
import { adviceOn, type Disagreement, type Finding } from "./findings.js";
import { Grouping } from "./grouping.js";
import { Journals } from "./journals.js";
import { ParticipantRows, trialSaga } from "./participant-rows.js";
import { type Run, type RunStep, runOf } from "./run.js";

/** A step whose row looked older than its journal, as is usual for a saga in motion. */
interface Suspect {
  readonly key: string;
  readonly run: Pick<Run, "status" | "endedAt">;
  readonly step: RunStep;
}

const groupingBytes = 16 * 2 ** 20;
const suspectsAtOnce = 2000;

/** One audit. It reads all rows, then all journals, then once more the rows that seem to lag, and changes nothing. */
export class Auditor {
  readonly held: readonly HeldPartition[];
  readonly participants: ParticipantRows;
  readonly journals: Journals;
  readonly counts = { sagas: 0, rows: 0 };
  /** The newest of each log among the rows. */
  positions: LogPosition[] = [];
  readonly #namespace: Namespace;

  static async open(bus: Bus): Promise<Auditor> {
    const namespace = await reread(() => readNamespace(bus));
    return new Auditor(bus, namespace, ...(await Promise.all([findHeld(bus), ParticipantRows.find(bus)])));
  }

  constructor(bus: Bus, namespace: Namespace, held: readonly HeldPartition[], participants: ParticipantRows) {
    this.#namespace = namespace;
    this.held = held;
    this.participants = participants;
    this.journals = new Journals(
      bus,
      namespace,
      held.map(({ partition }) => partition),
    );
  }

  async *findings(): AsyncGenerator<Finding> {
    const bySaga = new Grouping<RowSummary | Run>(groupingBytes);
    try {
      await this.#readRows(bySaga);
      for await (const entries of this.journals.read()) await bySaga.add(runsOf(entries));
      const suspects: Suspect[] = [];
      for await (const [key, values] of bySaga.groups()) {
        yield* this.#compare(key, values, suspects);
        if (suspects.length >= suspectsAtOnce) yield* this.#confirm(suspects.splice(0));
      }
      yield* this.#confirm(suspects);
    } finally {
      await bySaga.close();
    }
  }

  async #readRows(bySaga: Grouping<RowSummary | Run>): Promise<void> {
    for (const command of this.participants.commands) {
      for await (const page of this.participants.pages(command)) {
        const rows = page.filter(({ saga }) => saga !== trialSaga);
        this.counts.rows += rows.length;
        this.positions = newestOf([...this.positions, ...rows.map(({ position }) => position)]);
        await bySaga.add(rows.map((row) => [sagaKey(row.saga, row.id), row]));
      }
    }
  }

  #compare(key: string, values: readonly (RowSummary | Run)[], suspects: Suspect[]): Finding[] {
    const { participants, journals } = this;
    const rows = new Map(values.flatMap((value) => ("key" in value ? [[value.key, value] as const] : [])));
    const copies = values.filter((value) => "runId" in value).sort((a, b) => a.length - b.length);
    const runs = [...new Map(copies.map((run) => [run.runId, run])).values()];
    this.counts.sagas += runs.length;
    for (const run of runs.filter(({ givenUp }) => !givenUp)) {
      for (const step of run.steps.filter(({ command }) => participants.vouchFor(command))) {
        if (!rowBehind(run, step, rows.get(step.key), participants.prunedUpTo(step.command))) continue;
        suspects.push({ key, run: { status: run.status, endedAt: run.endedAt }, step });
      }
    }
    const partition = partitionOf(key, this.#namespace.partitions);
    const ahead = rowsAhead(runs, [...rows.values()], (own) => journals.mayHaveExpired(partition, own));
    return [...journalFaults(runs, journals.takenForMs), ...ahead].map((each) => this.#finding(key, each));
  }

  async *#confirm(suspects: readonly Suspect[]): AsyncGenerator<Finding> {
    for (const command of new Set(suspects.map(({ step }) => step.command))) {
      const own = suspects.filter(({ step }) => step.command === command);
      const rows = await this.participants.lookUp(
        command,
        own.map(({ step }) => step.key),
      );
      if (!rows) continue;
      for (const { key, run, step } of own) {
        const found = rowBehind(run, step, rows.get(step.key), this.participants.prunedUpTo(command));
        if (found) yield this.#finding(key, found);
      }
    }
  }

  #finding(key: string, { kind, message, steps }: Disagreement): Finding {
    const partition = partitionOf(key, this.#namespace.partitions);
    const held = this.held.some((each) => each.partition === partition);
    return { kind, ...splitSagaKey(key), partition, message, advice: adviceOn(kind, held), steps };
  }
}

function* runsOf(entries: Iterable<StoredSaga>): Generator<[string, Run]> {
  for (const entry of entries) yield [entry.key, runOf(entry)];
}
