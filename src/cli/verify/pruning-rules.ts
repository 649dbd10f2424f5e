// The rules of pruning. Each tries a fence, which has no effect to undo once its row is gone, and whose loss any run shows.
import type { LogPosition } from "../../core/protocol.js";
import { fenced, type Rule, requireSame, skipped } from "./rules.js";
import type { StandInEngine, Word } from "./stand-in.js";
import { Broken, describe, type Trial } from "./trial.js";

/** Fences the trial's key, and lets the participant prune on this word. Returns the position that the row was made at. */
async function fenceAndSay(trial: Trial, engine: StandInEngine, word: Word): Promise<LogPosition> {
  const position = engine.nextPosition();
  requireSame("a settle before any run", await trial.send("settle", { position }), fenced);
  await engine.say(word, trial.id);
  return position;
}

function rowStays(name: string, text: string, word: Word, since: string): Rule {
  return {
    name,
    text,
    async play(trial) {
      const { engine } = trial;
      if (!engine) return skipped;
      await fenceAndSay(trial, engine, word);
      const what = `a run of a fenced key, ${since},`;
      const position = engine.nextPosition();
      return trial.unchanged(what, async () => requireSame(what, await trial.send("run", { position }), fenced));
    },
  };
}

export const pruningRules: readonly Rule[] = [
  rowStays("prune-live", "the row of a live saga stays, however old", "live", "whose saga is live"),
  rowStays(
    "prune-maker",
    "a row is pruned only on the word of the namespace that made it",
    "stranger",
    "whose saga only another namespace has called ended",
  ),
  rowStays(
    "prune-asks-again",
    "a row stays if its saga is live again when it is due",
    "endedOnce",
    "whose saga was called ended once, and live ever after",
  ),
  {
    name: "prune-horizon",
    text: "a run that is older than a pruned row does not happen",
    async play(trial) {
      const { engine } = trial;
      if (!engine) return skipped;
      const position = await fenceAndSay(trial, engine, "ended");
      const what = "a run from before its saga's end";
      const reply = await trial.unchanged(what, () => trial.sendOnce("run", { position }));
      if (reply.outcome !== "retry" && reply.outcome !== "fenced") {
        throw new Broken(`${what} was answered ${describe(reply)}, and must be answered retry once its row is pruned`);
      }
      // A run that was begun and deferred is answered retry too, so only a fence shows that there is nothing to undo.
      if (reply.outcome === "retry") {
        const later = await trial.send("settle", { position: engine.nextPosition() });
        requireSame("a settle from after what was pruned", later, fenced);
      }
      trial.mayHaveLanded = false;
      // If the row was still there, there was nothing to try.
      return reply.outcome === "fenced" ? skipped : undefined;
    },
  },
];
