import type { Check, Entrant } from "./check.js";
import { onceEach } from "./decision-memory.js";

/** An entrant with its defaults filled in. */
export type Entering = Entrant & Pick<Check, "saga"> & { readonly id: string };

/** By case: the first to enter, and its rival. */
export const entrantsOf = onceEach(({ cases, saga }: Check): Record<string, Entering[]> => {
  const complete = (entrant: Entrant & Pick<Check, "saga">, index: number): Entering => {
    const own = { saga, ...entrant };
    return { ...own, id: own.id ?? `${own.saga ? "saga" : "flow"}-${index + 1}` };
  };
  return Object.fromEntries(
    Object.entries(cases).map(([name, { rival, ...first }]) => [
      name,
      [first, rival || { ...first, id: undefined }].map(complete),
    ]),
  );
});
