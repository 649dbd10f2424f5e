// The dead letters of sagas.
import { z } from "zod";
import { sagaKey } from "../../../core/names.js";
import { isNotice } from "../../../core/protocol.js";
import type { Listed } from "../../../persistence/selection.js";
import type { Bus } from "../../../transport/bus.js";
import { orNoLetters } from "../../events.js";
import { type ListedLetter, listLetters } from "../../letters.js";
import { findLayout, selectLive } from "../../live.js";
import { closeNotices } from "../../mend-letters.js";
import { pageNumber, pageOf, pageSize, requiredReason, route, SagaInput, text } from "./route.js";

export function letterRoutes(bus: Bus, by: string) {
  return {
    "GET letters": route(z.object({ open: text, page: pageNumber }), async ({ open, page }) => {
      const found = pageOf(await orNoLetters(bus, listLetters(bus, { open: !!open })), page);
      const stuck = await stuckAmong(bus, found.rows);
      const rows = found.rows.map((letter) => ({
        ...letter,
        offers: offersOn(letter, stuck.get(sagaKey(letter.saga, letter.id))),
      }));
      return { ...found, rows };
    }),
    "POST close": route(SagaInput.extend({ step: text, reason: requiredReason }), async ({ saga, ...request }) => ({
      closed: (await closeNotices(bus, saga, { ...request, by })).length,
    })),
  };
}

async function stuckAmong(bus: Bus, letters: readonly ListedLetter[]): Promise<Map<string, Listed>> {
  const keys = [...new Set(letters.flatMap(({ needsOperator, saga, id }) => (needsOperator ? sagaKey(saga, id) : [])))];
  if (keys.length === 0) return new Map();
  const { rows } = await selectLive(bus, await findLayout(bus), { statuses: ["stuck"], keys, limit: pageSize });
  return new Map(rows.map((row) => [sagaKey(row.saga, row.id), row]));
}

function offersOn(letter: ListedLetter, saga: Listed | undefined) {
  const mendable = letter.needsOperator && !isNotice(letter) && saga !== undefined && !saga.held;
  return {
    retry: mendable && saga.version > 0 && letter.reasonCode !== "fenced",
    resolve: mendable && !saga.lost && saga.stuckSteps.includes(letter.step),
    abandon: mendable && saga.lost,
    close: letter.needsOperator && isNotice(letter),
  };
}
