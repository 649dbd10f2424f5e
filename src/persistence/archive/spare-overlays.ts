// Where the archive denies deletes, an erased payload is still on its page, and a lost amendment would show it again.
// So the index has a spare of each amendment with overlays, and either is stored again from the other.

import { SkaldError } from "../../core/errors.js";
import { retry } from "../../runtime/retry.js";
import type { Bus } from "../../transport/bus.js";
import { Code, hasCode, storeIfLast } from "../../transport/jetstream/api.js";
import { readSubjects } from "../../transport/jetstream/checked-reads.js";
import { streamName } from "../namespace.js";
import { fetchAmendment, type Overlay, packTagged, type Revision } from "./amendments.js";
import type { ArchiveWindow } from "./retention.js";

const maxTries = 3;
const roles = ["archive", "index"] as const;

export function fetchSpare(bus: Bus, seq: number): Promise<Revision> {
  return fetchAmendment(bus, seq, "index").catch((error) => {
    if (!hasCode(error, Code.noStream)) throw error;
    return { revision: 0 };
  });
}

/** Gives a page's amendment and its spare the overlays of both. */
export function matchOverlays(bus: Bus, seq: number, window: ArchiveWindow): Promise<void> {
  return retry(() => match(bus, seq, window), { mayRepeat: (_, failures) => failures < maxTries });
}

function damagedSpare(bus: Bus, seq: number, remedy: "delete" | "restore"): SkaldError {
  const what = `the spare record of what was erased from page ${seq} is damaged on the broker's disk`;
  return new SkaldError("unavailable", `${what}: ${remedy} ${streamName(bus, "index")}`);
}

async function match(bus: Bus, seq: number, window: ArchiveWindow): Promise<void> {
  const [archive, index] = await Promise.all([fetchAmendment(bus, seq), fetchSpare(bus, seq)]);
  if (index.damaged && !archive.amendment) throw damagedSpare(bus, seq, "restore");
  const known = archive.amendment ?? index.amendment;
  if (!known || window.hasExpired(known.storedAt)) return;
  const both = [archive, index].flatMap(({ amendment }) => amendment?.overlays ?? []);
  const overlays: Overlay[] = [...new Map(both.map((overlay) => [`${overlay[1]} ${overlay[0]}`, overlay])).values()];
  for (const role of roles) {
    const { revision, amendment, damaged } = { archive, index }[role];
    // The server takes no write in the place of a message that fails its checksum.
    if (damaged || overlays.length === (amendment?.overlays.length ?? 0)) continue;
    const data = packTagged("amendment", { ...known, overlays });
    if (!(await storeIfLast(bus, bus.subjects.amendment(seq, role), data, revision)))
      throw new SkaldError("unavailable", `the record of what was erased from page ${seq} keeps changing`);
    if (role === "archive")
      bus.logger.error({ page: seq }, "the archive had lost the record of an erasure, and it is stored again");
  }
  if (index.damaged) throw damagedSpare(bus, seq, "delete");
}

/** The sequences that have an amendment or a spare. */
export async function listAmended(bus: Bus): Promise<Set<number>> {
  const lists = await Promise.all(
    roles.map((role) => readSubjects(bus, streamName(bus, role), bus.subjects[role]("*"))),
  );
  return new Set(lists.flat().flatMap((subject) => bus.subjects.amendedIn(subject) ?? []));
}
