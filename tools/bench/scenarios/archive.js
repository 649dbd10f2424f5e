import { createCipheriv } from "node:crypto";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { sagasPerManifest } from "../../../dist/persistence/archive/readers.js";
import { StoredSaga } from "../../../dist/persistence/log/records.js";
import { partitionOf, readNamespace } from "../../../dist/persistence/namespace.js";
import { PartitionStore } from "../../../dist/persistence/partition-store.js";
import { Skald } from "../skald.js";
import { round } from "../support/figures.js";
import { scoped } from "../support/scope.js";

/** About what a page holds at 100 sagas a second over 8 partitions. */
const sagasPerPage = 4;
const trials = 200_000;

/** What a full archive costs an engine. Only the index is generated: no page is read unless an id is asked for again. */
export function archive({ count, refs }) {
  return scoped(async (scope) => {
    const skald = await Skald.start(scope);
    const emptyRestartSeconds = await skald.restartEngine();
    await skald.killEngine();
    const namespace = await readNamespace(skald.bus);
    const storesOf = () =>
      Array.from({ length: namespace.partitions }, (_, number) => new PartitionStore(skald.bus, namespace, number));
    const manifests = Math.ceil(count / namespace.partitions / sagasPerManifest);
    await Promise.all(storesOf().map((store) => generate(store, manifests, refs)));
    const sagas = manifests * sagasPerManifest * namespace.partitions;

    const before = bytesInUse();
    const pauses = monitorEventLoopDelay({ resolution: 1 });
    const stores = storesOf();
    pauses.enable();
    await Promise.all(stores.map((store) => store.open()));
    pauses.disable();
    const bytesPerSaga = round((bytesInUse() - before) / sagas);
    let hits = 0;
    for (let number = 0; number < trials; number++) {
      const key = `checkout/new-${number}`;
      if (stores[partitionOf(key, stores.length)].archive.index.mayHold(key)) hits++;
    }
    for (const { log } of stores) log.close();
    return {
      versions: skald.versions,
      sagas,
      indexMiB: (await skald.storageMiB()).archive,
      bytesPerSaga,
      longestPauseMs: round(pauses.max / 1e6),
      percentOfStartsThatRead: round((100 * hits) / trials),
      emptyRestartSeconds,
      restartSeconds: await skald.restartEngine(),
      engineMiB: skald.engineMemoryMiB(),
    };
  });
}

async function generate(store, manifests, refs) {
  await store.open();
  const { log, archive } = store;
  // A cipher's stream stands in for the hashes: it is as even as they are, and the same in every run.
  const stream = createCipheriv("aes-128-ctr", Buffer.alloc(16, log.partition), Buffer.alloc(16));
  const hashes = () => stream.update(Buffer.alloc(4 * sagasPerManifest));
  const counts = Array(sagasPerManifest / sagasPerPage).fill(sagasPerPage);
  const at = archive.index.window.now;
  const times = { at, firstEndedAt: at, lastEndedAt: at };
  let newest = [0, 0];
  for (let number = 0, page = 1e9; number < manifests; number++) {
    const pages = counts.map((_, index) => page + 8 * index);
    const refHashes = refs ? hashes() : Buffer.alloc(0);
    const kinds = ["checkout completed"];
    await archive.index.add({ before: newest, pages, counts, keyHashes: hashes(), refHashes, kinds, ...times });
    newest = [pages.at(-1), at];
    page = newest[0] + 8;
  }
  await log.writeCheckpoint({ archive: { ...log.checkpoint.archive, newest } });
  // A new owner fetches the newest page, so that one is real.
  archive.add(Object.assign(new StoredSaga("checkout/last", "checkout.1.x", at, undefined), { status: "completed" }));
  await archive.flush();
  log.close();
}

function bytesInUse() {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  // The second collection waits for the buffers that the first one freed.
  collect();
  collect();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}
