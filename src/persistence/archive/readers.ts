// The quick way to learn what one partition has archived: from the index. It ends by throwing `DataLoss` unless all of it was there.

import { setImmediate as nextTurn } from "node:timers/promises";
import pLimit from "p-limit";
import type { ArchiveHead, PageLink } from "../../core/page-links.js";
import type { Bus } from "../../transport/bus.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { DataLoss } from "../data-loss.js";
import { streamName } from "../namespace.js";
import { type Manifest, unpackManifest } from "./manifests.js";
import { hasPage, isLinked } from "./pages.js";
import type { ArchiveWindow } from "./retention.js";

export const sagasPerManifest = 400;
const manifestsPerTurn = 200;
/** Partitions load side by side, and would otherwise all fill and seal their tables in one turn of the event loop. */
const oneReaderAtATime = pLimit(1);

export interface ArchiveSource {
  readonly bus: Bus;
  readonly partition: number;
  readonly window: ArchiveWindow;
  readonly signal?: AbortSignal;
}

/** The index's manifests up to its sequence `to`. They must lead from the newest page back to expiry. */
export async function* readManifests(
  { bus, partition, window, signal }: ArchiveSource,
  { newest, indexFrom }: ArchiveHead,
  to: number,
): AsyncGenerator<{ seq: number; manifest: Manifest }[]> {
  const stream = streamName(bus, "index");
  const links = new Map<number, Pick<Manifest, "before" | "lastAt">>();
  const range = { from: indexFrom, to, subject: bus.subjects.index(partition), signal };
  for await (const chunk of readStream(bus, stream, range)) {
    for (let first = 0; first < chunk.length; first += manifestsPerTurn) {
      await oneReaderAtATime(nextTurn);
      const manifests = chunk.slice(first, first + manifestsPerTurn).flatMap(({ seq, data }) => {
        const manifest = unpackManifest(data, stream);
        // The manifests of a rebuild that no checkpoint has named may lead past a lost page.
        return manifest && (manifest.rebuild ?? indexFrom) === indexFrom ? [{ seq, manifest }] : [];
      });
      for (const { pages, before, lastAt } of manifests.map(({ manifest }) => manifest))
        links.set(pages.at(-1) as number, { before, lastAt });
      yield manifests;
    }
  }
  for (let [seq, at] = newest; seq !== 0 && window.mustKeep(at); ) {
    const found = links.get(seq);
    if (!found || !isLinked({ at: found.lastAt }, [seq, at]))
      throw new DataLoss(`${stream} has lost its manifest of page ${seq}`);
    links.delete(seq);
    [seq, at] = found.before;
  }
}

export async function requirePage({ bus, window }: ArchiveSource, link: PageLink): Promise<void> {
  if (link[0] !== 0 && window.mustKeep(link[1]) && !(await hasPage(bus, link))) throw lostPage(bus, link[0]);
}

export function lostPage(bus: Bus, seq: number): DataLoss {
  return new DataLoss(`${streamName(bus, "archive")} has lost page ${seq}, whose ended sagas could run again`);
}
