import type { SagaEvent } from "../../core/events.js";
import type { SagaRequest } from "../../transport/requests.js";
import type { Inspection } from "./saga-requests.js";

/** Hands a request to its saga's owner, on whichever engine that is. */
export type Serve = (request: SagaRequest) => Promise<object>;

/** A saga's whole journal, which its owner gives in pages. */
export async function journalOf(serve: Serve, request: SagaRequest): Promise<SagaEvent[]> {
  let events: SagaEvent[] = [];
  for (;;) {
    const page = (await serve({
      ...request,
      waitMs: 0,
      action: { type: "inspect", from: events.length },
    })) as Inspection;
    events = events.concat(page.events);
    if (events.length >= page.eventCount) return events;
  }
}
