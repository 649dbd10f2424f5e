import { SkaldError } from "../core/errors.js";
import type { Author } from "../core/inputs.js";
import type { Bus } from "./bus.js";
import { text } from "./requests.js";
import { ask } from "./wire.js";

export interface PauseRequest extends Author {
  /** A saga's name, or `participant.command`. */
  readonly target: string;
  /** False to resume. */
  readonly paused: boolean;
}

export interface PauseAnswer {
  readonly target: string;
  readonly paused: boolean;
  /** False if it was so already. */
  readonly changed: boolean;
}

const timeoutMs = 5000;

export function requestPause(bus: Bus, request: PauseRequest): Promise<PauseAnswer> {
  return ask(bus, bus.subjects.pause(), request, timeoutMs);
}

export function readPauseRequest(body: Record<string, unknown>): PauseRequest {
  const target = text(body, "target");
  const { paused } = body;
  if (!target) throw new SkaldError("invalid", "target must be a saga's name, or participant.command");
  if (typeof paused !== "boolean") throw new SkaldError("invalid", "paused must be true or false");
  return { target, paused, by: text(body, "by"), reason: text(body, "reason") };
}
