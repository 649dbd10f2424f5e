// Plays one schedule in a fresh world, or against the memory of earlier ones.
import { messageOf, SkaldError } from "../core/errors.js";
import { isParticipant } from "../participants/implement.js";
import { within } from "../runtime/maybe-promise.js";
import type { Check, World } from "./check.js";
import type { Coverage } from "./coverage.js";
import type { Faults } from "./faults.js";
import type { Result } from "./judge.js";
import { type Cast, Simulation } from "./simulation.js";
import { Stage, type Staging } from "./stage.js";
import { Story } from "./story.js";
import { WorldCalls } from "./world-memory.js";

const maxRealMs = 60_000;
/** The default of 10 is used up by a database driver and the store, before the handler's own line. */
const stackDepth = 30;

export async function simulate(
  check: Check,
  cast: Cast,
  faults: Faults,
  coverage: Coverage,
  given: Partial<Staging> & { onWorld?(world: World): void } = {},
): Promise<Result> {
  Error.stackTraceLimit = Math.max(Error.stackTraceLimit, stackDepth);
  const { story = new Story(), calls = new WorldCalls(() => story.now) } = given;
  const now = (): number => {
    calls.read.clock = true;
    return story.now;
  };
  const world = await check.setUp({ now });
  try {
    requireWorld(check, world);
    given.onWorld?.(world);
    await coverage.meet(world.participants);
    await calls.open(world);
    const simulation = new Simulation(new Stage(check, world, faults, coverage, { ...given, story, calls }), cast);
    await simulation.start();
    const playing = simulation.play().then(async (result) => {
      if (result.problems.length === 0) await calls.confirmStates();
      return result;
    });
    return await within(playing, maxRealMs, "a handler or hook never returned: the schedule").catch((error): Result => {
      if (error instanceof SkaldError) throw error;
      return { story, problems: [messageOf(error)], needsOperator: false };
    });
  } finally {
    await world?.close?.();
  }
}

/** Plays a schedule whose calls are answered from memory. The world itself is not called. */
export async function simulateIn(
  world: World,
  check: Check,
  cast: Cast,
  faults: Faults,
  coverage: Coverage,
  staging: Staging,
): Promise<Result> {
  await staging.calls.open(world);
  const simulation = new Simulation(new Stage(check, world, faults, coverage, staging), cast);
  await simulation.start();
  return simulation.play();
}

function requireWorld({ saga }: Check, world: World | undefined): void {
  const { participants, invariants, begin } = world ?? {};
  if (saga ? begin !== undefined : typeof begin !== "function") {
    throw new SkaldError("invalid", "the check's setUp must return begin, a function, if and only if it has no saga");
  }
  if (Array.isArray(participants) && participants.every(isParticipant) && typeof invariants === "function") return;
  throw new SkaldError("invalid", "the check's setUp must return participants, a list, and invariants, a function");
}
