// A process of participants' share of an erasure: the saga's rows, and what its subscribers have noted of its end.
import { endedTopics } from "../choreography/event-type.js";
import type { Flow } from "../choreography/flow.js";
import type { EventService } from "../choreography/service.js";
import { commandName } from "../core/contract.js";
import type { Remnant } from "../core/erasure.js";
import { checkId, checkName } from "../core/names.js";
import type { Bus } from "../transport/bus.js";
import { answerSurvey, type FromProcess, processId } from "../transport/survey.js";
import { emptyNow } from "./barrier/pruning.js";
import { inDoubt } from "./barrier/row.js";
import { type Participant, serving } from "./implement.js";
import type { Ledger, RowScope, RowSummary } from "./stores/ledger.js";

/** Every process's answer to the survey `erase` when it names none. */
export interface EraserReport extends FromProcess {
  readonly names: readonly string[];
  /** Those that it serves, since processes may divide a participant's. An earlier release does not say. */
  readonly commands?: readonly string[];
}

export interface EraseQuestion {
  readonly process: string;
  readonly saga: string;
  readonly id: string;
  readonly runId: string;
  readonly rows: readonly { readonly command: string; readonly key: string }[];
  /** The commands of which there may be rows that the journal does not know, since it was not whole. */
  readonly searched: readonly string[];
}

export type ErasedRun = Omit<EraseQuestion, "process">;

export interface EraseAnswer {
  readonly remnants: readonly Omit<Remnant, "saga" | "id">[];
  /** The commands of which it has a row of the saga, whether it still serves them or not. */
  readonly found?: readonly string[];
}

type Served = ReadonlyMap<Participant, { readonly service: EventService | undefined }>;

const pageSize = 500;

/** Returns a function that ends the answering. */
export function answerErasures(bus: Bus, served: Served): () => void {
  const id = processId();
  return answerSurvey(bus, "erase", async (body): Promise<EraserReport | EraseAnswer | undefined> => {
    if (body.process === undefined) {
      const participants = [...served.keys()];
      const commands = participants.flatMap(({ contract }) => Object.values(contract).map(commandName));
      return { id, names: participants.map(({ name }) => name), commands };
    }
    if (body.process !== id) return undefined;
    const question = { ...body, saga: checkName(body.saga, "saga"), id: checkId(body.id) } as unknown as EraseQuestion;
    const remnants = [];
    const found = new Set<string>();
    for (const [participant, { service }] of served) {
      remnants.push(
        ...(await emptyRows(bus, participant, question, found)),
        ...sentOn(participant[serving].registry.flow, question),
      );
      await service?.eraseEnd(question.saga, question.id, question.runId);
    }
    return { remnants, found: [...found] };
  });
}

async function emptyRows(
  bus: Bus,
  { name, store }: Participant,
  question: EraseQuestion,
  found: Set<string>,
): Promise<EraseAnswer["remnants"]> {
  const { ledger } = store;
  const kept: RowSummary[] = [];
  for (const command of commandsOf(name, question)) {
    const scope = { command, namespace: bus.subjects.namespace };
    const keys = question.rows.flatMap((row) => (row.command === command ? [row.key] : []));
    const empty = async (rows: readonly RowSummary[]): Promise<void> => {
      const own = rows.filter(({ saga, id }) => saga === question.saga && id === question.id);
      if (own.length > 0) found.add(command);
      kept.push(...(await emptyNow(bus, ledger, scope, own)));
    };
    if (keys.length > 0) await empty(await ledger.find(scope, keys));
    if (question.searched.includes(command)) for await (const page of allRows(ledger, scope)) await empty(page);
  }
  return kept.map((row) => {
    const why = inDoubt(row)
      ? "its outside call has no verdict yet"
      : "its engine did not confirm that the saga has ended";
    return {
      where: "participant",
      participant: name,
      message: `${row.command} keeps the row of ${row.step}, since ${why}`,
    };
  });
}

function commandsOf(participant: string, { rows, searched }: ErasedRun): string[] {
  const commands = new Set([...rows.map(({ command }) => command), ...searched]);
  return [...commands].filter((command) => command.startsWith(`${participant}.`));
}

/** Marked rows too, since `keepPayloads` and release 0.2.0 mark a row and leave its payloads. */
async function* allRows(ledger: Ledger, scope: RowScope): AsyncGenerator<RowSummary[]> {
  for (let after: string | undefined = ""; after !== undefined; ) {
    const page: RowSummary[] = await ledger.page(scope, after, pageSize);
    yield page;
    after = page[pageSize - 1]?.key;
  }
}

/** What the handlers that have had the saga's data may have passed on. */
export function sentOn({ participant: name, reactions }: Flow, question: ErasedRun): EraseAnswer["remnants"] {
  const commands = commandsOf(name, question);
  return reactions.flatMap(({ on = "", command, publishes, starts }) => {
    const sent = [...publishes, ...starts.map(({ saga }) => `the saga ${saga}`)];
    const hadData = commands.includes(`${name}.${command}`) || endedTopics(question.saga).includes(on);
    if (!hadData || sent.length === 0) return [];
    const message = `${command ? `${name}.${command}` : `${name} on ${on}`} may have passed its data on in ${sent.join(", ")}`;
    return [{ where: "events", participant: name, message }];
  });
}
