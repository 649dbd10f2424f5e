// The limit: the NATS messages of a saga with no journal, actor, schema, timer or barrier. Run as either of two roles.
import { randomUUID } from "node:crypto";
import { connect } from "nats";
import { msgpack } from "../../dist/transport/codec.js";
import { offer } from "./support/control.js";
import { countingHandlers } from "./workload.js";

const [role, servers] = process.argv.slice(2);
const nats = await connect({ servers, noAsyncTraces: true });
const on = (subject, handle) =>
  nats.subscribe(subject, { queue: "q", callback: (_error, message) => handle(msgpack.unpack(message.data), message) });
const { counts, ...handlers } = countingHandlers();

if (role === "participants") {
  on("skald.cmd.*", ({ step, input }, message) => {
    const output = handlers[step](input);
    message.respond(msgpack.pack(output ? { outcome: "done", output } : { outcome: "rejected", code: "declined" }));
  });
} else {
  const forward = ["order", "stock", "payment", "shipment", "confirmation"];
  const backward = ["undoStock", "undoOrder"];
  const sagas = new Map();
  const next = (saga) => {
    const { id, input, key, status, startedAt } = saga;
    const step = saga.steps[saga.index++];
    if (step) {
      const command = { op: "run", key: `${key}${saga.index}`, saga: "checkout", id, step, attempt: 1, input };
      nats.publish(`skald.cmd.${step}`, msgpack.pack(command), { reply: `skald.reply.${id}` });
    } else {
      sagas.delete(id);
      nats.publish(saga.caller, msgpack.pack({ saga: "checkout", id, version: 1, status, startedAt }));
    }
  };
  on("skald.start.checkout", ({ id, input }, { reply: caller }) => {
    const key = randomUUID();
    const saga = { id, input, caller, key, steps: forward, index: 0, status: "completed", startedAt: Date.now() };
    sagas.set(id, saga);
    next(saga);
  });
  on("skald.reply.*", ({ outcome }, { subject }) => {
    const saga = sagas.get(subject.slice("skald.reply.".length));
    if (outcome === "rejected") Object.assign(saga, { steps: backward, index: 0, status: "compensated" });
    next(saga);
  });
}
await nats.flush();
await offer({ counts: () => counts });
