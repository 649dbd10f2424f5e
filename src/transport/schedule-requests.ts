import { SkaldError } from "../core/errors.js";
import type { Author } from "../core/inputs.js";
import { type Instant, toTime } from "../core/instant.js";
import { checkId } from "../core/names.js";
import { text } from "./requests.js";

export interface Trigger extends Author {
  readonly action: "trigger";
  /** A repeat under the same id starts no second saga. */
  readonly requestId: string;
  /** A tick that was skipped, to be made up for. */
  readonly tick?: number;
  /** Starts it although the schedule's last saga has not ended. */
  readonly overlap: boolean;
}

export type ScheduleRequest = Trigger | (Author & { readonly action: "pause" | "resume" });

export interface TriggerAnswer {
  readonly saga: string;
  readonly id: string;
  /** False for a repeat. */
  readonly created: boolean;
}

export interface SchedulePauseAnswer {
  readonly name: string;
  readonly paused: boolean;
  /** False if it was so already. */
  readonly changed: boolean;
}

export function readScheduleRequest(body: Record<string, unknown>): ScheduleRequest {
  const { action } = body;
  const author = { by: text(body, "by"), reason: text(body, "reason") };
  if (action === "pause" || action === "resume") return { action, ...author };
  if (action !== "trigger") throw new SkaldError("invalid", "action must be pause, resume or trigger");
  const tick = body.tick === undefined || body.tick === null ? undefined : toTime(body.tick as Instant, "tick");
  return { action, ...author, requestId: checkId(body.requestId, "requestId"), tick, overlap: body.overlap === true };
}
