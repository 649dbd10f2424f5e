import { z } from "zod";
import type { Bus } from "../../../transport/bus.js";
import { listSchedules, pauseSchedule, resumeSchedule, triggerSchedule } from "../../schedules.js";
import { route, text } from "./route.js";

const Request = z.object({ name: z.string(), reason: text });

export function scheduleRoutes(bus: Bus, by: string) {
  return {
    "GET schedules": () => listSchedules(bus),
    "POST schedule-pause": route(Request.extend({ paused: z.boolean() }), ({ name, paused, reason }) =>
      (paused ? pauseSchedule : resumeSchedule)(bus, name, { by, reason }),
    ),
    "POST trigger": route(
      Request.extend({ requestId: z.string(), tick: z.number().optional(), overlap: z.boolean().optional() }),
      ({ name, ...options }) => triggerSchedule(bus, name, { ...options, by }),
    ),
  };
}
