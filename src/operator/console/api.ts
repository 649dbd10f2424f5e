// What the console's page may ask. Each route is a call or two into src/operator.

import { z } from "zod";
import type { Bus } from "../../transport/bus.js";
import { checkHealth } from "../health.js";
import { foldIdle } from "../idle-actors.js";
import { operatorName } from "../mend.js";
import { actorTrees } from "../processes.js";
import { Activity } from "./activity.js";
import { auditRoutes } from "./routes/audit.js";
import { controlRoutes } from "./routes/controls.js";
import { erasureRoutes } from "./routes/erasure.js";
import { eventRoutes } from "./routes/events.js";
import { letterRoutes } from "./routes/letters.js";
import { mendingRoutes } from "./routes/mending.js";
import { migrationRoutes } from "./routes/migration.js";
import { type Route, route, text } from "./routes/route.js";
import { sagaRoutes } from "./routes/sagas.js";
import { scheduleRoutes } from "./routes/schedules.js";

type Routes = ReturnType<typeof createRoutes>;

/** What each route answers. The page is compiled against this. */
export type Answers = { [Name in keyof Routes]: Awaited<ReturnType<Routes[Name]>> };

/** By method and path. */
export function createRoutes(bus: Bus, signal: AbortSignal, operator = operatorName()) {
  const activity = new Activity(bus, signal);
  const by = `${operator} (console)`;
  return {
    // It asks nobody, so its silence is that of this server or of the way to it.
    "GET ping": async () => ({}),
    "GET health": () => checkHealth(bus),
    "GET activity": async () => activity.report(),
    "GET actors": route(z.object({ idle: text }), async ({ idle }) => {
      const { trees, silent } = await actorTrees(bus);
      return { trees: idle ? trees : trees.map(foldIdle), silent };
    }),
    ...sagaRoutes(bus),
    ...mendingRoutes(bus, by),
    ...migrationRoutes(bus, by),
    ...erasureRoutes(bus, by),
    ...letterRoutes(bus, by),
    ...eventRoutes(bus, by),
    ...controlRoutes(bus, by),
    ...scheduleRoutes(bus, by),
    ...auditRoutes(bus, by),
  } satisfies Record<string, Route>;
}
