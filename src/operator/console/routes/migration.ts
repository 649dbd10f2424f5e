// Moving live sagas to another version: a preview, then the sagas that it found fit.
import { z } from "zod";
import type { Bus } from "../../../transport/bus.js";
import { type MigratedSaga, type MigrateOptions, migrateAmong, migrateSagas } from "../../migrate.js";
import { Previews } from "./previews.js";
import { requiredReason, route, text } from "./route.js";

const maxGroups = 100;
const maxNamedPerGroup = 500;

const Move = z.object({ saga: z.string(), id: text, from: z.number(), to: z.number() });

interface Planned {
  readonly move: Pick<MigrateOptions, "saga" | "from" | "to">;
  /** Those that the preview did not rule out. */
  readonly ids: readonly string[];
  /** The latest for each of them. Sent again, the migration goes only to those that gave no answer. */
  readonly results: Map<string, MigratedSaga>;
}

export function migrationRoutes(bus: Bus, by: string) {
  const previews = new Previews<Planned>();
  return {
    "POST migration-plan": route(Move, async ({ id, ...move }) => {
      const outcomes: MigratedSaga[] = [];
      await migrateSagas(bus, { ...move, id, preview: true, onSaga: (outcome) => outcomes.push(outcome) });
      // One that gave the preview no answer may well move.
      const ids = outcomes.flatMap(({ id, result }) => (result === "moved" || result === "unconfirmed" ? id : []));
      return { plan: previews.add({ move, ids, results: new Map() }), count: ids.length, groups: grouped(outcomes) };
    }),
    "GET migration-progress": route(z.object({ plan: z.string() }), async ({ plan }) => ({
      answered: previews.get(plan).results.size,
    })),
    "POST migrate": route(z.object({ plan: z.string(), reason: requiredReason }), ({ plan, reason }) =>
      previews.apply(plan, async ({ move, ids, results }) => {
        for (const [id, { result }] of results) if (result === "unconfirmed") results.delete(id);
        const onSaga = (outcome: MigratedSaga): unknown => results.set(outcome.id, outcome);
        const due = ids.filter((id) => !results.has(id));
        const { remaining } = await migrateAmong(bus, { ...move, by, reason, onSaga }, [due]);
        return { groups: grouped(results.values()), remaining };
      }),
    ),
  };
}

/** By result and reason, those that move first and then the commonest. */
function grouped(outcomes: Iterable<MigratedSaga>) {
  const groups = new Map<string, Omit<MigratedSaga, "id"> & { count: number; ids: string[] }>();
  for (const { id, result, why: own } of outcomes) {
    const why = own && groups.size >= maxGroups && !groups.has(`${result} ${own}`) ? "other reasons" : own;
    const group = groups.get(`${result} ${why}`) ?? { result, why, count: 0, ids: [] };
    groups.set(`${result} ${why}`, group);
    if (++group.count <= maxNamedPerGroup) group.ids.push(id);
  }
  for (const { ids } of groups.values()) ids.sort();
  return [...groups.values()].sort(
    (a, b) => Number(b.result === "moved") - Number(a.result === "moved") || b.count - a.count,
  );
}
