import type { Bus } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import { requireFormat, type Stored, store } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import type { Flow } from "../flow.js";
import { eventStream, walkEventStream } from "./streams.js";

const flowFormat = 1;

export async function storeFlow(bus: Bus, flow: Flow): Promise<void> {
  await store(bus, bus.subjects.eventFlow(flow.participant), encode({ format: flowFormat, ...flow }, "json"));
}

export async function findFlow(bus: Bus, participant: string): Promise<Flow | undefined> {
  const last_by_subj = bus.subjects.eventFlow(participant);
  const found = await readMessage(bus, eventStream(bus, "eventflows"), { last_by_subj });
  return found && unpackFlow(found);
}

/** What each participant has last declared. */
export async function readFlows(bus: Bus): Promise<Flow[]> {
  // A flow that is replaced during the walk is met twice.
  const flows = new Map<string, Flow>();
  for await (const found of walkEventStream(bus, "eventflows", bus.subjects.eventFlow("*"))) {
    const flow = unpackFlow(found);
    flows.set(flow.participant, flow);
  }
  return [...flows.values()].sort((a, b) => a.participant.localeCompare(b.participant));
}

function unpackFlow({ seq, data }: Stored): Flow {
  const { format, ...flow } = decode(data);
  requireFormat(format, flowFormat, `event flow ${seq}`);
  return flow as unknown as Flow;
}
