// Events: who reacts to what, one flow's timeline, and their dead letters.
import pLimit from "p-limit";
import { z } from "zod";
import { isOnlyDiscarded } from "../../../choreography/event-type.js";
import { graphOf } from "../../../choreography/flow.js";
import { readFlows } from "../../../choreography/streams/flows.js";
import { type LetterRemedy, mendEventLetter } from "../../../choreography/streams/letter-actions.js";
import type { StoredEventLetter } from "../../../choreography/streams/letters.js";
import { messageOf, SkaldError } from "../../../core/errors.js";
import type { Bus } from "../../../transport/bus.js";
import { cycleLines, listEventLetters, readEventTimeline } from "../../events.js";
import { goneWords, planEventLetters } from "../../mend-letters.js";
import { reread } from "../../stored.js";
import { Previews } from "./previews.js";
import { pageNumber, pageOf, payloadText, reveal, route, text } from "./route.js";

const Choice = z.object({ action: z.enum(["retry", "discard"]), participant: text, letterId: text });

interface Chosen {
  readonly action: LetterRemedy["action"];
  readonly count: number;
  readonly left: Set<StoredEventLetter>;
  /** Those that were no longer there when their turn came. */
  readonly gone: Set<StoredEventLetter>;
}

export function eventRoutes(bus: Bus, by: string) {
  const previews = new Previews<Chosen>();
  return {
    "GET reactions": async () => {
      const flows = await reread(() => readFlows(bus));
      const reactions = flows.flatMap(({ participant, reactions }) =>
        reactions.map((one) => ({ participant, ...one })),
      );
      return { reactions, cycles: cycleLines(graphOf(flows)) };
    },
    "GET flow": route(z.object({ id: z.string(), reveal }), async ({ id, reveal }) => {
      const timeline = await readEventTimeline(bus, id, { reveal });
      const events = timeline.events.map((event) => ({ ...event, data: payloadText(event.data) }));
      return { ...timeline, events, letters: timeline.letters.map(marked) };
    }),
    "GET event-letters": route(z.object({ page: pageNumber }), async ({ page }) => {
      const letters = (await listEventLetters(bus)).map(({ letter }) => marked(letter));
      return pageOf(letters, page);
    }),
    "POST event-plan": route(Choice, async ({ action, participant, letterId }) => {
      const found = await listEventLetters(bus, participant);
      const { chosen, leftAlone } =
        letterId === undefined
          ? planEventLetters(found, action)
          : { chosen: found.filter(({ letter }) => letter.letterId === letterId), leftAlone: [] };
      const count = chosen.length;
      return { plan: previews.add({ action, count, left: new Set(chosen), gone: new Set() }), count, leftAlone };
    }),
    "POST event-apply": route(z.object({ plan: z.string(), reason: text }), ({ plan, reason }) =>
      previews.apply(plan, async ({ action, count, left, gone }) => {
        let problem: unknown;
        await pLimit(16).map([...left], async (stored) => {
          if (problem) return;
          await mendEventLetter(bus, stored, { action, by, reason }).then(
            (mended) => {
              left.delete(stored);
              if (!mended) gone.add(stored);
            },
            (error) => (problem = error),
          );
        });
        if (!problem) return { count: count - gone.size, gone: gone.size > 0 ? goneWords(gone.size) : undefined };
        throw new SkaldError("unavailable", `${left.size} of ${count} are not confirmed: ${messageOf(problem)}`);
      }),
    ),
  };
}

function marked(letter: StoredEventLetter["letter"]) {
  return { ...letter, retryable: !isOnlyDiscarded(letter.cause) };
}
