// The barrier's table, as conversations.
import { SkaldError } from "../../core/errors.js";
import { type Payload, samePayload } from "../../core/payload.js";
import type { Op } from "../../core/protocol.js";
import { Broken, describe, type Firm, type Trial } from "./trial.js";

export interface Rule {
  readonly name: string;
  readonly text: string;
  readonly needs?: "undo" | "rejection";
  /** How many keys to try it on. A race is not lost every time. */
  readonly rounds?: number;
  readonly play: (trial: Trial, undoable: boolean) => Promise<unknown>;
}

/** What a rule's `play` returns if the participant gives it nothing to try. */
export const skipped = Symbol("skipped");

const done: Firm = { outcome: "done" };
export const fenced: Firm = { outcome: "fenced" };

/** The engine takes an absent output for an empty map. */
function comparable(reply: Firm): Payload {
  if (reply.outcome === "done") return ["done", reply.output === undefined ? {} : reply.output];
  return reply.outcome === "rejected" ? ["rejected", reply.code, reply.data ?? {}] : [reply.outcome];
}

export function requireSame(what: string, reply: Firm, wanted: Firm): void {
  if (wanted === done ? reply.outcome === "done" : samePayload(comparable(reply), comparable(wanted))) return;
  throw new Broken(`${what} was answered ${describe(reply)}, and must be answered ${describe(wanted)}`);
}

/** Sends an op that must get this reply, and must have no effect. */
async function repeat(trial: Trial, op: Op, what: string, wanted: Firm): Promise<void> {
  await trial.unchanged(what, async () => requireSame(what, await trial.send(op), wanted));
}

async function settle(trial: Trial): Promise<Firm> {
  const verdict = await trial.send("settle");
  if (verdict.outcome === "pending") throw new Broken("settle was answered pending, and must get a verdict");
  return verdict;
}

/** A sample that is rejected would pass most rules without trying them. */
function requireAccepted(reply: Firm): Firm {
  if (reply.outcome === "fenced") throw new Broken("the first run of a new key was answered fenced");
  if (reply.outcome !== "rejected") return reply;
  const advice = "give an input that is accepted each time, with {id} where a value must be unique";
  throw new SkaldError("invalid", `the sample input was rejected with ${reply.code}: ${advice}`);
}

/** The verdict on a first run. One that is pending is settled, since nobody would complete it. */
async function land(trial: Trial): Promise<Firm> {
  const reply = requireAccepted(await trial.send("run"));
  return reply.outcome === "pending" ? settle(trial) : reply;
}

export const rules: readonly Rule[] = [
  {
    name: "duplicate",
    text: "a repeated run gets the first reply, and has no effect",
    async play(trial) {
      await repeat(trial, "run", "a repeated run", await land(trial));
    },
  },
  {
    name: "duplicates-at-once",
    text: "runs that arrive together get one reply",
    async play(trial) {
      const replies = await trial.race("run", "run", "run", "run");
      const [first, ...others] = replies.filter(({ outcome }) => outcome !== "pending");
      if (!first) return;
      for (const reply of others) requireSame("one of four runs at once", reply, first);
      requireAccepted(first);
    },
  },
  {
    name: "settle-first",
    text: "a settle before the run answers fenced, and the run then never happens",
    async play(trial, undoable) {
      await repeat(trial, "settle", "a settle before any run", fenced);
      await repeat(trial, "run", "a run after its settle", fenced);
      await repeat(trial, "settle", "a repeated settle", fenced);
      if (undoable) await repeat(trial, "undo", "an undo of a fenced key", done);
    },
  },
  {
    name: "settle-after",
    text: "a settle after the run gets the run's reply",
    async play(trial) {
      const verdict = await land(trial);
      await repeat(trial, "settle", "a settle after its run", verdict);
      await repeat(trial, "run", "a run after that settle", verdict);
    },
  },
  {
    name: "settle-race",
    text: "a run and a settle that arrive together agree",
    rounds: 4,
    async play(trial) {
      const [ran, settled] = (await trial.race("run", "settle")) as [Firm, Firm];
      if (settled.outcome === "pending") throw new Broken("settle was answered pending, and must get a verdict");
      if (ran.outcome !== "pending") requireSame("a settle together with its run", settled, ran);
      await repeat(trial, "run", "a run after that race", settled);
    },
  },
  {
    name: "undo-first",
    text: "an undo before the run does nothing, and the run then never happens",
    needs: "undo",
    async play(trial) {
      await repeat(trial, "undo", "an undo before any run", done);
      await repeat(trial, "run", "a run after its undo", fenced);
      await repeat(trial, "settle", "a settle after an undo", fenced);
    },
  },
  {
    name: "undo-after",
    text: "an undo after the run happens once, and a late run does not redo it",
    needs: "undo",
    async play(trial) {
      requireAccepted(await trial.send("run"));
      requireSame("an undo after its run", await trial.send("undo"), done);
      // The run comes first: a second undo would fence a key whose row the first had deleted.
      await repeat(trial, "run", "a late run after its undo", fenced);
      await repeat(trial, "undo", "a repeated undo", done);
    },
  },
  {
    name: "undo-race",
    text: "a run and an undo that arrive together leave the key fenced",
    needs: "undo",
    rounds: 4,
    async play(trial) {
      const [, undone] = await trial.race("run", "undo");
      requireSame("an undo together with its run", undone as Firm, done);
      await repeat(trial, "run", "a run after that race", fenced);
    },
  },
  {
    name: "undo-lost",
    text: "an undo of a done step whose row is missing is refused, and leaves no fence",
    needs: "undo",
    async play(trial) {
      const what = "an undo with ran: true and no row";
      await trial.unchanged(what, () => trial.refused("undo", { ran: true }, what));
      const { outcome } = requireAccepted(await trial.send("run"));
      if (outcome !== "done") return;
      requireSame("an undo with ran: true after its run", await trial.send("undo", { ran: true }), done);
      const again = "a repeated undo with ran: true";
      await trial.unchanged(again, async () => requireSame(again, await trial.send("undo", { ran: true }), done));
    },
  },
  {
    name: "stale-owner",
    text: "a run from a partition's earlier owner does not happen",
    async play(trial) {
      const position = await trial.witnessedPosition();
      if (!position) return skipped;
      const what = "a run from an earlier epoch";
      await trial.unchanged(what, () => trial.refused("run", { position: { ...position, epoch: 0, seq: 0 } }, what));
      trial.mayHaveLanded = false;
      return repeat(trial, "settle", "a settle after that run", fenced);
    },
  },
  {
    name: "rejection",
    text: "a rejection has no effect, and stands",
    needs: "rejection",
    async play(trial, undoable) {
      const verdict = await trial.unchanged("a rejected run", async () => {
        const reply = await trial.send("run");
        if (reply.outcome === "rejected") return reply;
        throw new SkaldError("invalid", `the input that should be rejected was answered ${reply.outcome}`);
      });
      await repeat(trial, "settle", "a settle after a rejection", verdict);
      if (undoable) await repeat(trial, "undo", "an undo after a rejection", done);
      await repeat(trial, "run", "a run after its rejection", verdict);
    },
  },
];
