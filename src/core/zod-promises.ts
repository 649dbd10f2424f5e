// zod starts an asynchronous refinement and then drops its promise: always in the first, synchronous try of `validate`,
// and whenever an earlier refinement of the same value has failed. If that promise rejects, the process ends. The
// standard gives no hold on it, so the functions that make such promises are wrapped where zod keeps them.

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

/** No result changes: whoever awaits one of these promises still gets its rejection. */
export function handleDroppedPromises(schema: object): void {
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
    wrap(node._zod, "parse");
    wrap(node._zod, "run");
  }
  prepared.add(schema);
}

function wrap(holder: unknown, name: string): void {
  const original = (holder as Members | undefined)?.[name];
  if (typeof original !== "function" || wrappers.has(original)) return;
  const wrapper = function (this: unknown, ...parameters: unknown[]): unknown {
    const result = original.apply(this, parameters);
    if (result instanceof Promise) result.catch(() => {});
    return result;
  };
  wrappers.add(wrapper);
  Reflect.set(holder as Members, name, wrapper);
}
