// zod starts an asynchronous refinement and then drops its promise: always in the first, synchronous try of `validate`,
// and whenever an earlier refinement of the same value has failed. If that promise rejects, the process ends. The
// standard gives no hold on it, so the functions that make such promises are wrapped where zod keeps them.
// zod also answers with a promise when a synchronous function throws, and those wrappers tell the two apart.

type Members = Record<string, unknown>;

interface ZodNode {
  readonly _zod?: { readonly def?: Members; readonly innerType?: unknown };
  /** These two are zod 3's. */
  readonly _def?: Members;
  readonly schema?: unknown;
  readonly shape?: Members;
}

const links = "checks element type innerType in out left right options items rest keyType valueType catchall".split(
  " ",
);
/** A lazy schema may make a new one at each level, without end. */
const maxNodes = 10_000;

const prepared = new WeakSet<object>();
const wrappers = new WeakSet<object>();

/** What the user's functions have done in the validation that is under way. */
let observed: { promised?: true; threw?: { error: unknown } } | undefined;

/** Gives a promise only for a schema that is asynchronous, and throws what a synchronous one throws. */
export function validateWithZod<Result>(schema: object, validate: () => Result): Result {
  handleDroppedPromises(schema);
  const outer = observed;
  const own: typeof observed = {};
  observed = own;
  try {
    const result = validate();
    if (!(result instanceof Promise) || own.promised || !own.threw) return result;
    result.catch(() => {});
    throw own.threw.error;
  } finally {
    observed = outer;
  }
}

/** No result changes: whoever awaits one of these promises still gets its rejection. */
function handleDroppedPromises(schema: object): void {
  if (prepared.has(schema)) return;
  const nodes = new Set<ZodNode>([schema]);
  let transforms = false;
  for (const node of nodes) {
    const def = node._zod?.def ?? node._def;
    if (!def || nodes.size > maxNodes) continue;
    if (def.check === "custom") wrap(node._zod, "check");
    wrap(def, "transform");
    wrap(def.effect, "refinement");
    wrap(def.effect, "transform");
    transforms ||= def.transform !== undefined;
    const inner = def.type === "lazy" ? node._zod?.innerType : def.getter ? node.schema : def.schema;
    for (const part of [inner, Object.values(node.shape ?? {}), ...links.map((link) => def[link])].flat()) {
      if (typeof part === "object" && part !== null) nodes.add(part);
    }
  }
  // A transform's promise is passed up through the schemas around it, and any of them may drop it.
  for (const node of transforms ? nodes : []) {
    wrap(node._zod, "parse", false);
    wrap(node._zod, "run", false);
  }
  prepared.add(schema);
}

function wrap(holder: unknown, name: string, isUsers = true): void {
  const original = (holder as Members | undefined)?.[name];
  if (typeof original !== "function" || wrappers.has(original)) return;
  const wrapper = function (this: unknown, ...parameters: unknown[]): unknown {
    try {
      const result = original.apply(this, parameters);
      if (!(result instanceof Promise)) return result;
      if (observed) observed.promised = true;
      result.catch(() => {});
      return result;
    } catch (error) {
      if (observed && isUsers) observed.threw = { error };
      throw error;
    }
  };
  wrappers.add(wrapper);
  Reflect.set(holder as Members, name, wrapper);
}
