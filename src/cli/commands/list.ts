import type { Command } from "commander";
import { allStatuses } from "../../operator/statuses.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodes } from "../exit.js";
import { type FilterFlags, filterOf, limitOption, withFilter } from "../operate/filter.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { jsonLine } from "../render/output.js";

interface ListFlags extends ConnectionFlags, FilterFlags, JsonFlag {
  readonly all?: boolean;
  readonly limit: number;
  readonly after?: string;
}

export function registerList(program: Command): void {
  const command = program
    .command("list")
    .description("list live sagas, stuck and stalled ones first")
    .argument("[saga]", "only sagas of this name")
    .option("-a, --all", "include ended sagas, as --ref does")
    .addOption(limitOption())
    .option("--after <cursor>", "the next page, by the cursor that the previous one printed")
    .addOption(jsonOption());
  withConnection(withFilter(command, allStatuses)).action(list);
}

async function list(saga: string | undefined, flags: ListFlags): Promise<void> {
  const { listSagas } = await import("../../operator/list.js");
  const { listRemarks, rowLines } = await import("../render/list.js");
  const statuses = flags.status ?? (flags.all || flags.ref !== undefined ? allStatuses : undefined);
  const filter = { ...filterOf(saga, flags), statuses };
  const listing = await withBus(flags, (bus) => listSagas(bus, filter, flags.limit, flags.after));
  if (flags.json) console.log(jsonLine(listing.rows));
  else if (listing.rows.length > 0) console.log(rowLines(listing.rows).join("\n"));
  for (const line of listRemarks(listing, filter, flags)) console.error(line);
  if (listing.losses.length > 0) process.exitCode = exitCodes.failed;
}
