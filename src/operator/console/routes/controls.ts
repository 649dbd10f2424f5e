// What holds sagas back on purpose: pauses and queues.
import { z } from "zod";
import type { Outline } from "../../../core/definition.js";
import type { Bus } from "../../../transport/bus.js";
import { requestPause } from "../../../transport/pause-requests.js";
import { listQueues } from "../../queues.js";
import { readDefinitions } from "../../stored.js";
import { pageSize, route, text } from "./route.js";

export function controlRoutes(bus: Bus, by: string) {
  return {
    "GET queues": () => listQueues(bus, pageSize),
    "GET pausable": async () => {
      const definitions = [...(await readDefinitions(bus)).values()];
      return [...new Set(definitions.flatMap(({ saga, outline }) => [saga, ...commandsIn(outline)]))].sort();
    },
    "POST pause": route(z.object({ target: z.string(), paused: z.boolean(), reason: text }), (request) =>
      requestPause(bus, { ...request, by }),
    ),
  };
}

function commandsIn(nodes: readonly Outline[]): string[] {
  return nodes.flatMap(({ command, steps = [] }) => [...(command ? [command] : []), ...commandsIn(steps)]);
}
