// The rules on the order of steps, checked at run time for callers whom the compiler does not reach.
import type { FirstOfStep, Node } from "./definition.js";

/** Names the first rule that the steps break. */
export function shapeProblem(steps: readonly Node[]): string | undefined {
  return duplicateName(steps, new Set()) ?? misplaced(steps, { passed: false, grouped: false }, true);
}

function duplicateName(nodes: readonly Node[], seen: Set<string>): string | undefined {
  for (const node of nodes) {
    // An item's steps must not hide earlier results, but later steps cannot see them. A child saga's names are its own.
    const problem =
      (node.kind === "parallel" && duplicateName(node.steps, seen)) ||
      ((node.kind === "each" || node.kind === "firstOf") && duplicateName(node.steps, new Set(seen)));
    if (problem) return problem;
    if (node.kind === "parallel") continue;
    if (seen.has(node.name)) return `two steps are named ${node.name}`;
    seen.add(node.name);
  }
  return undefined;
}

interface Standpoint {
  /** Whether the point of no return lies behind. */
  passed: boolean;
  grouped: boolean;
}

const reversible = ["compensable", "check", "undoOnly", "failIf"];

function misplaced(nodes: readonly Node[], place: Standpoint, opensSaga: boolean): string | undefined {
  let first = opensSaga;
  for (const node of nodes) {
    if (node.kind === "undoOnly" && !first) return `undo-only step ${node.name} must come before every other step`;
    first &&= node.kind === "undoOnly";
    const problem = "steps" in node ? misplacedInside(node, place) : misplacedStep(node.kind, node.name, place);
    if (problem) return problem;
  }
  return undefined;
}

function misplacedStep(kind: string, name: string, place: Standpoint): string | undefined {
  if (kind === "pivot" && place.grouped) return `pivot ${name} must stand alone, outside parallel and each`;
  if (kind === "pivot" && place.passed) return `pivot ${name} cannot follow another pivot or a retryable step`;
  if (reversible.includes(kind) && place.passed)
    return `${kind} step ${name} cannot follow the pivot or a retryable step`;
  place.passed ||= kind === "pivot" || kind === "retryable";
  return undefined;
}

function misplacedInside(node: Extract<Node, { steps: unknown }>, place: Standpoint): string | undefined {
  if (node.kind === "saga") return misplaced(node.steps, place, true);
  if (node.kind === "firstOf") return misplacedAlternatives(node, place);
  if (node.steps.length === 0) return `${node.kind} needs at least one step`;
  // One branch would pass the point of no return while another may still be rejected.
  if (hasKind(node, ["retryable"]) && hasKind(node, reversible)) {
    return `${node.kind} cannot mix retryable steps with steps that may be rejected or undone`;
  }
  const inside = { passed: place.passed, grouped: true };
  const problem = misplaced(node.steps, inside, false);
  place.passed = inside.passed;
  return problem;
}

/** At most one alternative takes effect, so together they count as one step of their kind. */
function misplacedAlternatives({ name, steps }: FirstOfStep, place: Standpoint): string | undefined {
  const [first] = steps;
  if (!first || steps.length < 2) return `firstOf ${name} needs at least two steps`;
  const { kind } = first;
  if (!["compensable", "check", "pivot", "retryable"].includes(kind) || steps.some((step) => step.kind !== kind)) {
    return `the steps of firstOf ${name} must be all compensable, all checks, all pivots or all retryable`;
  }
  if (steps.every(({ when }) => when)) return `firstOf ${name} needs a step without when, or it might try none`;
  if (kind === "retryable" && steps.at(-1)?.when) {
    return `the last step of firstOf ${name} cannot have when, since a retryable step has no way to fail`;
  }
  return misplacedStep(kind, name, place);
}

function hasKind(node: Node, kinds: readonly string[]): boolean {
  return "steps" in node ? node.steps.some((step) => hasKind(step, kinds)) : kinds.includes(node.kind);
}
