// A real broker whose archive is written page by page, with no engine.
import { Field } from "../../src/persistence/log/records.js";
import { PartitionStore } from "../../src/persistence/partition-store.js";
import { provision } from "../../src/persistence/provision.js";
import { api, fetchFromLeader, store, streamInfo } from "../../src/transport/jetstream/api.js";
import { open } from "../actors/world.js";
import { cleanUp, startBroker, until } from "../support/index.js";
import { flipAt, harmAt } from "./damage.js";

export const stream = "skald_archive";
export const card = "4111-planted";
const state = { saga: "s", version: 1, fingerprint: "f", startedAt: 1 };

export async function archive() {
  const broker = await startBroker();
  const bus = await open(broker.url);
  const namespace = await provision(bus, { partitions: 2 });
  /** With what an audit has read, the partition is released. */
  const own = async (partition = 0, audited = undefined) => {
    const owner = new PartitionStore(bus, namespace, partition);
    cleanUp(() => owner.log.close());
    const order = { by: "ann", reason: "audited", loss: "pages", forgotten: [], witnessed: [], audited };
    await (audited ? owner.release(order) : owner.open());
    const journal = (key, status) => {
      const summary = { status, step: "", since: Date.now(), planned: false, wakeAt: Infinity };
      return owner.append(key, [{ type: "stepDone", at: 1, step: "x", output: card }], state, summary);
    };
    return Object.assign(owner, {
      journal,
      /** Archives these sagas on one page, and returns its sequence. */
      async page(...keys) {
        for (const key of keys) await journal(key, "completed");
        for (const key of keys) owner.archive.add(owner.entries.get(key));
        await owner.archive.flush();
        return owner.log.checkpoint.archive.newest[0];
      },
      eraseKey: (key) => owner.erase((record) => record[Field.key] === key, { by: "ann", reason: "asked", at: 1 }),
    });
  };
  /** Returns a function that puts a stream back as it is now, with any messages in the place of others. */
  const backUp = async (name = stream) => {
    const { config, state } = await streamInfo(bus, name);
    const messages = [];
    for (let seq = 1; seq <= state.last_seq; seq++) messages.push(await fetchFromLeader(bus, name, { seq }));
    return async (change = () => {}) => {
      change(messages);
      await api(bus, `STREAM.DELETE.${name}`);
      await api(bus, `STREAM.CREATE.${name}`, config);
      for (const message of messages) {
        const seq = await store(bus, message?.subject ?? bus.subjects.stuck(), message?.data ?? Buffer.from("gap"));
        if (!message) await api(bus, `STREAM.MSG.DELETE.${name}`, { seq });
      }
    };
  };
  const damageAmendment = async (seq, role = "archive") => {
    await broker.stop();
    harmAt(broker.dataDir, `skald_${role}`, bus.subjects.amendment(seq, role), (bytes) =>
      flipAt(bytes, bytes.lastIndexOf("overlays")),
    );
    await broker.restart();
    await until("the connection", () => streamInfo(bus, stream));
  };
  return { broker, bus, namespace, own, backUp, damageAmendment };
}
