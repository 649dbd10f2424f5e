// A process's answer to the survey `positions`.
import { commandName } from "../../core/contract.js";
import { messageOf } from "../../core/errors.js";
import { concerns, isBefore, isSameOwner, logOf, newestOf, newestOfEachOwner } from "../../core/log-position.js";
import type { LogPosition } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import type { DatabaseReport, Head, PositionsQuestion, Testimony } from "../../transport/testimony.js";
import { readPosition } from "../../transport/wire.js";
import type { Participant } from "../implement.js";
import type { Ledger } from "../stores/ledger.js";

/** Questions come whether or not the last was answered, and must not crowd a slow database's commands out. */
const maxOpenQuestions = 8;
const openQuestions = new WeakMap<Ledger, number>();

/** A database that is away must not silence the others. It does its own check before its next command runs. */
export async function testify(
  bus: Bus,
  participants: readonly Participant[],
  { heads = [], brief }: PositionsQuestion,
): Promise<Omit<Testimony, "id">> {
  const ledgers = new Set(participants.map(({ store }) => store.ledger));
  const reports = await Promise.all(
    [...ledgers].map(async (ledger) => {
      const open = openQuestions.get(ledger) ?? 0;
      if (open === maxOpenQuestions) return [];
      openQuestions.set(ledger, open + 1);
      const sharing = participants.filter(({ store }) => store.ledger === ledger);
      const commands = sharing.flatMap(({ contract }) => Object.values(contract).map(commandName));
      try {
        return [await compare(ledger, bus.subjects.namespace, commands, heads, brief)];
      } catch (error) {
        bus.logger.debug({ error: messageOf(error) }, "a database's positions could not be read");
        return [];
      } finally {
        openQuestions.set(ledger, (openQuestions.get(ledger) as number) - 1);
      }
    }),
  );
  const read = reports.flat();
  const positions = newestOfEachOwner(read.flatMap(({ seen }) => seen));
  return { brief, positions, databases: read.map(({ seen: _, ...report }) => report) };
}

async function compare(
  ledger: Ledger,
  namespace: string,
  commands: string[],
  heads: readonly Head[],
  brief = false,
): Promise<DatabaseReport & { seen: LogPosition[] }> {
  const watermarks = await ledger.watermarks(namespace);
  // An owner's first watermark was kept only once its log was known to contain all that the rows had seen.
  const isKnown = ({ position }: Head): boolean => !position || watermarks.some((each) => isSameOwner(each, position));
  const seen = brief && heads.every(isKnown) ? [] : await ledger.positions(namespace, watermarks);
  const hasWatermark = (position: LogPosition): boolean =>
    watermarks.some((watermark) => logOf(watermark) === logOf(position) && !isBefore(watermark, position));
  const owed = heads.flatMap(({ issued }) => Object.entries(issued).filter(([name]) => commands.includes(name)));
  const { durable } = ledger;
  const forgotten = durable ? owed.map(([, position]) => position).filter((position) => !hasWatermark(position)) : [];
  // A new watermark would cover the gap before the engine has stored its dead letter.
  const fresh = (forgotten.length > 0 ? [] : heads).flatMap(({ position, checked }) => {
    const head = position && readPosition(position);
    if (!head || hasWatermark(head)) return [];
    const others = seen.filter((each) => concerns(each, head) && !isSameOwner(each, head));
    // Of the positions that this process's databases have of one owner, the engine has heard only the newest.
    const isChecked = (other: LogPosition): boolean =>
      checked.map(readPosition).some((each) => isSameOwner(each, other) && each.seq >= other.seq);
    return others.every(isChecked) ? [head] : [];
  });
  if (fresh.length > 0) await ledger.keepWatermarks(namespace, fresh);
  return { seen, commands, durable, watermarks: newestOf([...watermarks, ...fresh]), forgotten };
}
