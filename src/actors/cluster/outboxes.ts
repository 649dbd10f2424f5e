import { SkaldError } from "../../core/errors.js";
import { sagaKey } from "../../core/names.js";
import type { Bus } from "../../transport/bus.js";
import type { SagaRequest } from "../../transport/requests.js";
import { ask } from "../../transport/wire.js";

/** A caller who waits for a saga that does not exist is told to ask again, if a participant's outbox has its start. */
export async function orInOutbox(bus: Bus, { saga, id }: SagaRequest, answer: Promise<object>): Promise<object> {
  try {
    return await answer;
  } catch (error) {
    if (!(error instanceof SkaldError && error.code === "notFound")) throw error;
    // Only a participant that has it answers.
    const question = ask(bus, bus.subjects.survey("outbox"), { saga, id }, bus.timings.surveyParticipantsMs);
    if (!(await question.catch(() => false))) throw error;
    throw new SkaldError("unavailable", `the start of ${sagaKey(saga, id)} is still in an outbox`);
  }
}
