// Finds a task or a signal by its step. Their lists only grow, so the copy of a list can go on with the same index.

type List = readonly { readonly step: string }[];

interface Index {
  readonly positions: Map<string, number>;
  /** How much of this list is in `positions`. If they hold more, another copy has grown, perhaps differently. */
  covered: number;
}

/** Up to this length, a scan finds a step sooner than an index does. */
export const scanUpTo = 24;

const indexes = new WeakMap<List, Index>();

/** -1 if the list has nothing for the step. */
export function positionOf(list: List, step: string): number {
  if (list.length <= scanUpTo) return list.findIndex((member) => member.step === step);
  let index = indexes.get(list);
  if (!index || index.covered !== index.positions.size) {
    index = { positions: new Map(), covered: 0 };
    indexes.set(list, index);
  }
  for (; index.covered < list.length; index.covered++) {
    index.positions.set((list[index.covered] as List[number]).step, index.covered);
  }
  return index.positions.get(step) ?? -1;
}

export function findByStep<Member extends List[number]>(list: readonly Member[], step: string): Member | undefined {
  const position = positionOf(list, step);
  return position < 0 ? undefined : list[position];
}

/** A copy that may be added to, and whose members may be replaced by others of the same step. */
export function copyList<Member extends List[number]>(list: readonly Member[]): Member[] {
  const copy = list.slice();
  const index = list.length > scanUpTo && indexes.get(list);
  if (index) indexes.set(copy, { positions: index.positions, covered: index.covered });
  return copy;
}
