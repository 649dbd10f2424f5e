// The engine's side of `complete` and `admin.close`. An effect that its saga can no longer take becomes a dead letter.
import { SkaldError } from "../../core/errors.js";
import { contradictionOf, lateEffectLetter, stepWithKey } from "../../core/late-effects.js";
import { checkId, sagaKey } from "../../core/names.js";
import { isMap } from "../../core/payload.js";
import type { DeadLetter } from "../../core/protocol.js";
import { readNotices, storeNotice } from "../../persistence/notices.js";
import type { Bus } from "../../transport/bus.js";
import { readRequest, text } from "../../transport/requests.js";
import { raiseLateEffect } from "../delivery/late-verdicts.js";
import { journalOf, type Serve } from "../saga/paged-journal.js";

type Body = Record<string, unknown>;

/** The answer is given only once any letter is stored, so a participant that repeats until it has one loses none. */
export async function complete(bus: Bus, serve: Serve, saga: string, body: Body): Promise<object> {
  const [id, key] = [checkId(body.id), checkId(body.key, "key")];
  const late = isMap(body.late) ? body.late : undefined;
  const op = body.undone === undefined ? "run" : "undo";
  const raise = (step: string, message: string): Promise<void> =>
    raiseLateEffect(bus, lateEffectLetter({ saga, id, step, at: Date.now(), message }, key, op));
  const named = text(body, "step");
  if (late) {
    const step = named ?? "";
    await raise(
      step,
      `${step} took effect after its participant had ${late.state === "rejected" ? "rejected" : "fenced"} it. Nothing will undo it`,
    );
    return {};
  }

  const read = readRequest("complete", saga, op === "undo" ? { ...body, reply: { outcome: "done" } } : body);
  if (read.action.type !== "replied") throw new Error("complete is read as a reply");
  const outcome = read.action.reply.outcome === "done" ? "done" : "rejected";
  // A participant names the step if it knows that an engine sent the command, so that its saga once existed.
  const forgotten = async (): Promise<object> => {
    if (named !== undefined && outcome === "done") {
      await raise(named, `${op === "undo" ? "the undo of " : ""}${named} took effect, and its saga is no longer known`);
    }
    return {};
  };
  let answer: object;
  try {
    answer = await serve({ ...read, action: { ...read.action, op } });
  } catch (error) {
    if (named !== undefined && error instanceof SkaldError && error.code === "notFound") return forgotten();
    throw error;
  }
  const events = await journalOf(serve, read);
  const step = stepWithKey(events, key);
  // The id has been used again, or the journal is lost.
  if (step === undefined) await forgotten();
  const problem = step !== undefined && contradictionOf(events, { step, op, outcome });
  if (problem) await raise(step, problem);
  return answer;
}

/** Closes the open notices of a saga, or of one of its steps, or of a participant's database. */
export async function close(bus: Bus, saga: string, body: Body): Promise<{ letters: DeadLetter[] }> {
  const id = checkId(body.id);
  const [step, by, reason] = ["step", "by", "reason"].map((field) => text(body, field));
  if (!by?.trim() || !reason?.trim())
    throw new SkaldError("invalid", "by and reason are required: who closes it, and why");
  const letters = (await readNotices(bus))
    .filter(
      (letter) => letter.saga === saga && letter.id === id && (step ?? letter.step) === letter.step && !letter.closed,
    )
    .map((letter) => ({ ...letter, closed: { by, reason, at: Date.now() } }));
  if (letters.length === 0)
    throw new SkaldError("notFound", `${sagaKey(saga, id)} has no open letter about a late effect or a restore`);
  if (letters.some((letter) => letter.step !== letters[0]?.step)) {
    throw new SkaldError("invalid", `several steps have such a letter: name one as step, such as ${letters[0]?.step}`);
  }
  for (const letter of letters) await storeNotice(bus, letter);
  return { letters };
}
