import type { Filter, Group, Listing } from "../../operator/list.js";
import { span } from "../../operator/words.js";
import type { Listed } from "../../persistence/selection.js";
import type { ConnectionFlags } from "../connection.js";
import type { JsonFlag } from "../options.js";
import { printable } from "./output.js";
import { columns, commandLine, paint, shorten } from "./screen.js";

const maxReasonLength = 120;
const maxGroups = 10;

export function rowLines(rows: readonly Listed[]): string[] {
  const now = Date.now();
  const withRef = rows.some(({ ref }) => ref !== undefined);
  const cells = rows.map(({ saga, id, ref = "", status, stalled, planned, step = "", since, reason }) => [
    saga,
    printable(id),
    ...(withRef ? [printable(ref)] : []),
    paint(stalled ? "stalled" : status),
    printable(step),
    span(now - since),
    printable(shorten(reason ?? (planned ? "a planned wait" : ""), maxReasonLength)),
  ]);
  return columns(cells, ["SAGA", "ID", ...(withRef ? ["REF"] : []), "STATUS", "STEP", "AGE", "REASON"]);
}

export function groupLines(groups: readonly Group[]): string[] {
  const rows = groups
    .slice(0, maxGroups)
    .map(({ count, saga, status, step }) => [`  ${count.toLocaleString("en")}`, saga, paint(status), `at ${step}`]);
  return [...columns(rows), ...(groups.length > maxGroups ? [`  and ${groups.length - maxGroups} more groups`] : [])];
}

export function noEngineFor(unserved: readonly number[], partitions: number): string {
  return `No engine answers${unserved.length === partitions ? "" : ` for partition ${unserved.join(", ")}`}`;
}

/** What the rows alone would hide: that there are more, and that no engine is at work on them. */
export function* listRemarks(listing: Listing, filter: Filter, flags: ConnectionFlags & JsonFlag): Generator<string> {
  const { rows, total, next, groups, unserved, partitions } = listing;
  if (unserved.length > 0) yield `${noEngineFor(unserved, partitions)}, so this was read from the journals.`;
  for (const loss of listing.losses) yield `This list is not whole, since ${printable(loss)}`;
  if (next) {
    const of = total === undefined ? " shown, and there are more" : ` of ${total.toLocaleString("en")} shown`;
    yield `${rows.length.toLocaleString("en")}${of}. Add --limit all, or for the next page --after ${next}`;
  }
  if (flags.json) return;
  if (rows.length === 0 && listing.losses.length === 0)
    yield filter.statuses ? "No saga matches." : "No live saga matches. --all adds ended ones.";
  if (next) yield* groupLines(groups);
  const first = rows.find(({ status, stalled }) => status === "stuck" || stalled);
  if (!first) return;
  yield `Explain one:  ${commandLine({ verb: "show", operands: [first.saga, first.id] }, flags)}`;
  const [largest] = groups;
  if (largest?.status === "stuck" && largest.count > 1 && !first.held && !first.lost) {
    const { ref, olderThanMs, newerThanMs } = filter;
    const narrowing = [
      ["--step", largest.step],
      ref === undefined ? [] : ["--ref", ref],
      olderThanMs === undefined ? [] : ["--older-than", `${olderThanMs}ms`],
      newerThanMs === undefined ? [] : ["--newer-than", `${newerThanMs}ms`],
    ];
    yield `Once mended:  ${commandLine({ verb: "retry", operands: [largest.saga], flags: narrowing.flat() }, flags)}`;
  }
}
