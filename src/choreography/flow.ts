// Who reacts to what. No one file of a choreography says so, and this puts it together from what handlers declare.
import { anySaga, sagaIn, type Topic } from "./event-type.js";

/** One handler that subscribes, publishes or starts sagas. With neither `on` nor `command`, it is the service's own code. */
export interface Reaction {
  readonly on?: Topic;
  readonly command?: string;
  readonly publishes: readonly string[];
  /** Each saga with the commands that it sends, whose handlers may publish in turn. */
  readonly starts: readonly { readonly saga: string; readonly commands: readonly string[] }[];
}

export interface Flow {
  readonly participant: string;
  readonly reactions: readonly Reaction[];
  /** Once it has been served. */
  readonly progress?: readonly Progress[];
}

/** How far one subscription has verified its stream. */
export interface Progress {
  readonly topic: Topic;
  /** The random id of the subscriber's database. */
  readonly database: string;
  /** Of the note in the subscriber's database that this repeats. */
  readonly revision: number;
  readonly streamId: string;
  readonly seq: number;
  /** When it last found a loss, or 0. */
  readonly lostAt: number;
}

export interface FlowNode {
  readonly id: string;
  readonly kind: "event" | "handler" | "saga";
  readonly label: string;
}

export interface FlowGraph {
  readonly nodes: readonly FlowNode[];
  readonly edges: readonly (readonly [from: string, to: string])[];
  /** The shortest way round from each node that leads back to itself, as node ids, and each such way once. */
  readonly cycles: readonly (readonly string[])[];
}

export function graphOf(flows: readonly Flow[]): FlowGraph {
  const nodes = new Map<string, FlowNode>();
  const next = new Map<string, Set<string>>();
  const node = (kind: FlowNode["kind"], id: string, label = id): string => {
    nodes.set(id, { id, kind, label });
    return id;
  };
  const link = (from: string, to: string): unknown => next.set(from, (next.get(from) ?? new Set<string>()).add(to));
  const sagaNode = (saga: string): string => node("saga", `saga ${saga}`);
  const started = flows.flatMap(({ reactions }) => reactions.flatMap(({ starts }) => starts.map(({ saga }) => saga)));
  const sends: [saga: string, command: string][] = [];

  for (const { participant, reactions } of flows) {
    for (const { on, command, publishes, starts } of reactions) {
      const name = command ? `${participant}.${command}` : participant;
      const handler = node("handler", on ? `${participant} on ${on}` : `${name} itself`, name);
      if (on) link(node("event", on), handler);
      const heard = on && sagaIn(on);
      if (heard) for (const saga of heard === anySaga ? [heard, ...started] : [heard]) link(sagaNode(saga), on);
      for (const type of publishes) link(handler, node("event", type));
      for (const { saga, commands } of starts) {
        link(handler, sagaNode(saga));
        for (const sent of commands) sends.push([sagaNode(saga), `${sent} itself`]);
      }
    }
  }
  for (const [saga, handler] of sends) if (nodes.has(handler)) link(saga, handler);

  const cycles = new Map<string, string[]>();
  for (const id of nodes.keys()) {
    const cycle = wayRound(id, next);
    const members = cycle?.toSorted().join("\n");
    if (cycle && members && !cycles.has(members)) cycles.set(members, cycle);
  }
  const edges = [...next].flatMap(([from, targets]) => [...targets].map((to) => [from, to] as const));
  return { nodes: [...nodes.values()], edges, cycles: [...cycles.values()] };
}

/** A breadth-first search: a map's iterator also visits what is added on the way. */
function wayRound(start: string, next: ReadonlyMap<string, ReadonlySet<string>>): string[] | undefined {
  const paths = new Map([[start, [start]]]);
  for (const [id, path] of paths) {
    for (const to of next.get(id) ?? []) {
      if (to === start) return path;
      if (!paths.has(to)) paths.set(to, [...path, to]);
    }
  }
  return undefined;
}
