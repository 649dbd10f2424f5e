import type { Answer } from "../core/protocol.js";

type Part = NonNullable<Answer["omitted"]>[number];

/** The same answer with less in it, least important first. There is none if it is no saga's answer, or has nothing to spare. */
export function abridge(body: object): object | undefined {
  const { history, exposed, output, failure, omitted = [] } = body as Partial<Answer>;
  const without = (part: Part, rest: object): object => ({
    ...body,
    ...rest,
    omitted: [...new Set([...omitted, part])],
  });
  // Whatever else is too large is no reason to lose the last few lines.
  if (history && history.length > 100) return without("history", { history: history.slice(history.length >> 1) });
  if (exposed) return without("exposed", { exposed: undefined });
  if (output !== undefined) return without("output", { output: undefined });
  if (failure?.data !== undefined) return without("failure.data", { failure: { ...failure, data: undefined } });
  return undefined;
}
