import { implement, memory, startParticipants } from "skald-sagas";
import { expect } from "vitest";
import { msgpack } from "../../src/transport/codec.js";
import { cleanUp, until } from "../support/index.js";
import { order, shop } from "./sagas.js";
import { ids, open, world } from "./world.js";

/** Replicas of the shop, which share a store. `batched` has the commands `hold` that came in a batch, by saga id. */
export function shopFor(client) {
  const store = memory();
  const batched = new Map();
  let waves = 0;
  const note = ({ data }) => {
    const envelope = msgpack.unpack(data);
    if (envelope.command === "hold") for (const each of envelope.commands) batched.set(each?.id, { envelope });
  };
  const serve = async (bus, hold = ({ input }) => input) => {
    const subscribe = bus.subscribe.bind(bus);
    // A subscriber of our own would keep the broker from saying that a replica has gone.
    bus.subscribe = (subject, handle, queue) =>
      subscribe(subject, (message) => [subject.includes("._shop.") && note(message), handle(message)], queue);
    const ran = [];
    const run = (context) => ran.push(context.id) && hold(context);
    const handlers = { hold: { run, undo() {} }, pay: { run: () => ({ paid: true }) }, ship: { run: () => ({}) } };
    const running = await startParticipants(bus, [implement(shop, store, handlers)]);
    cleanUp(() => running.stop());
    return { ran, running };
  };
  const wave = async (count = 64, inputFor = (id) => id) => {
    const names = ids(count, `w${waves++}-`);
    const answers = await Promise.all(names.map((id) => client.run(order, { id, input: inputFor(id) })));
    expect(answers.map(({ output }) => output)).toEqual(names.map(inputFor));
    return names;
  };
  const untilBatched = (inputFor?) =>
    until("a wave in batches", async () => (await wave(64, inputFor)).filter((id) => batched.has(id)).length >= 24);
  return { serve, wave, untilBatched, batched };
}

export async function shopWorld(options = {}) {
  const w = await world({ stand: false, ...options });
  const { serve, ...rest } = shopFor(w.client);
  await w.engine();
  return { ...w, ...rest, replica: async (hold?) => serve(await open(w.broker.url), hold) };
}
