import { salvageArchive } from "../../src/operator/stored.js";
import { salvageLog } from "../../src/persistence/log/reader.js";

/** What an audit reads of a held partition's streams, for a release that names its forgotten sagas itself. */
export async function auditStreams(bus, partition) {
  const { checkpoint, checksum } = await salvageLog(bus, partition);
  const { remains, ...left } = await salvageArchive(bus, partition, checkpoint?.archive);
  return { ...left, audited: { ...remains, logChecksum: checksum } };
}
