// Finds out which sagas were on the pages that Skald has reported lost, so that a page excuses those and no others.
import { hashOf, unpackManifest } from "../../dist/persistence/archive/manifests.js";
import { fetchPage } from "../../dist/persistence/archive/pages.js";
import { readHead } from "../../dist/persistence/heads.js";
import { Field } from "../../dist/persistence/log/records.js";
import { partitionOf, readNamespace, streamName } from "../../dist/persistence/namespace.js";
import { retryWhileUnavailable } from "../../dist/transport/jetstream/api.js";
import { walkStream } from "../../dist/transport/jetstream/checked-reads.js";

const patienceMs = 90_000;

/** The page that one of Skald's messages calls lost, if it does. */
export function pageLostIn(message) {
  const [, page] = /_archive has lost page (\d+)/.exec(message) ?? [];
  return page && Number(page);
}

export class LostPages {
  /** The sequences of the pages that Skald has called lost. Some may be back. */
  #reported = new Set();
  /** For each partition, by the hash of a saga's key, the reported pages that had the saga and do not show it. */
  #missing = [];
  #bus;

  constructor(bus) {
    this.#bus = bus;
  }

  /** Takes note of the page that a message calls lost, and returns it. */
  note(message) {
    const page = pageLostIn(message);
    if (page) this.#reported.add(page);
    return page;
  }

  /** Those that were still lost at the last `mark`. */
  get pages() {
    return [...new Set(this.#missing.flatMap((byHash) => [...byHash.values()].flat()))];
  }

  pagesOf({ saga, id }) {
    const key = `${saga}/${id}`;
    return this.#missing[partitionOf(key, this.#missing.length)]?.get(hashOf(key)) ?? [];
  }

  /** Looks at the reported pages again, and gives `lostPages` to each visit whose saga is missing from one. */
  async mark(visits) {
    this.#missing = await retryWhileUnavailable(AbortSignal.timeout(patienceMs), async () => {
      const { partitions } = await readNamespace(this.#bus);
      return Promise.all(Array.from({ length: partitions }, (_, partition) => this.#missingIn(partition)));
    });
    for (const visit of visits) {
      const pages = this.pagesOf(visit);
      visit.lostPages = pages.length > 0 ? pages : undefined;
    }
  }

  async #missingIn(partition) {
    const { archive } = await readHead(this.#bus, partition, "latest");
    for (const [page] of archive?.forgiven ?? []) this.#reported.add(page);
    const missing = new Map();
    if (this.#reported.size === 0) return missing;
    const listed = await listPages(this.#bus, partition);
    const due = new Set(this.#reported);
    for (const seq of due) {
      if (!listed.has(seq)) continue;
      // After dropped writes, another page may have the sequence.
      const shown =
        (await fetchPage(this.#bus, seq, { deniesDelete: false }))?.records.map((record) =>
          hashOf(record[Field.key]),
        ) ?? [];
      for (const { hashes, before } of listed.get(seq)) {
        const gone = hashes.filter((hash) => !shown.includes(hash));
        for (const hash of gone) missing.set(hash, [...(missing.get(hash) ?? []), seq]);
        // Only a page names the one before it, so a release reports the newest of several lost ones in a row.
        if (gone.length > 0) due.add(before);
      }
    }
    return missing;
  }
}

/** What every manifest says of each page. The index keeps those from before it was rebuilt. */
async function listPages(bus, partition) {
  const stream = streamName(bus, "index");
  const listed = new Map();
  for await (const { data } of walkStream(bus, stream, bus.subjects.index(partition))) {
    const manifest = unpackManifest(data, stream);
    if (!manifest) continue;
    const { pages, counts, keyHashes } = manifest;
    let sagas = 0;
    for (const [index, seq] of pages.entries()) {
      const hashes = Array.from({ length: counts[index] }, () => keyHashes.readUInt32LE(4 * sagas++));
      listed.set(seq, [...(listed.get(seq) ?? []), { hashes, before: pages[index - 1] ?? manifest.before[0] }]);
    }
  }
  return listed;
}

/** What is wrong by the result of `skald audit --json`. A lost page explains itself, and rows that its sagas have left. */
export function skaldAuditFaults({ findings, total, ...rest }, lostPages) {
  const { pages } = lostPages;
  const unexplained = findings.filter((found) => found.kind !== "noSaga" || lostPages.pagesOf(found).length === 0);
  const faults = unexplained.map(({ saga, id, message }) => `skald audit found in ${saga}/${id}: ${message}`);
  if (total > findings.length) faults.push(`skald audit has ${total - findings.length} more findings than it lists`);
  const { clean, held, notChecked, losses } = rest;
  const others = [...held, ...notChecked, ...losses.filter((loss) => !pages.includes(pageLostIn(loss)))];
  if (others.length > 0 || (!clean && total + losses.length === 0))
    faults.push(`skald audit is not clean: ${JSON.stringify(rest)}`);
  return faults;
}
