import { z } from "zod";
import { readEventStream } from "../../src/choreography/streams/streams.js";
import { event, startParticipants } from "../../src/index.js";
import { listEventLetters } from "../../src/operator/events.js";
import { decode, encode } from "../../src/transport/codec.js";
import { store, streamInfo } from "../../src/transport/jetstream/api.js";
import { busOn } from "../participants/fixtures.js";
import { cleanUp, until } from "../support/index.js";

export const Rang = event("Rang", z.object({ n: z.number() }));
export const Echoed = event("Echoed", z.object({ n: z.number() }));

export function envelope(n, more = {}) {
  const info = { eventId: `e${n}`, type: "Rang", source: "bell", correlationId: `c${n}`, hops: 0, at: Date.now() };
  return { format: 1, ...info, data: { n }, ...more };
}

let count = 0;

/** A namespace of its own on a broker that tests share. */
export async function worldOn(broker, options = {}) {
  const bus = await busOn(broker, { namespace: `n${++count}`, ...options });
  bus.timings = { ...bus.timings, verifyEventsEveryMs: 100, surveyParticipantsMs: 200 };
  const stream = (role) => `${bus.subjects.namespace}_${role}`;
  const state = async (role) => (await streamInfo(bus, stream(role))).state;
  return {
    bus,
    stream,
    state,
    async serve(participants, settings = {}) {
      const running = await startParticipants(bus, participants, { maxEventBytes: 2 ** 24, ...settings });
      cleanUp(running.stop);
      const counted = (name) => running.report().reduce((sum, { counts }) => sum + (counts?.[name] ?? 0), 0);
      return { ...running, counted, handled: (n) => until(`${n} handled events`, () => counted("handled") >= n) };
    },
    /** Publishes as a service in another language would. */
    send: (body, type) =>
      store(bus, bus.subjects.event(type?.name ?? "Rang"), body instanceof Uint8Array ? body : encode(body, "json")),
    letters: (n) => until(`${n} dead letters`, () => listEventLetters(bus).then((all) => all.length === n && all)),
    async events() {
      const found = [];
      for await (const { data } of readEventStream(bus, "events")) found.push(decode(data));
      return found;
    },
  };
}
