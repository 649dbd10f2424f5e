// Moves live sagas to another version: a choice of versions, a preview, then how each of them fared.
import type { Answers } from "../api.js";
import { engineButton } from "./buttons.js";
import { post } from "./calls.js";
import { watch } from "./data.js";
import { ask, type Form, type Outcome, reasonField } from "./dialog.js";
import { type Content, h } from "./dom.js";
import { counted } from "./format.js";
import { sagaNames } from "./names.js";
import { choice } from "./verdict.js";

interface Move {
  readonly saga: string;
  readonly from: number;
  readonly to: number;
}

/** What is known of the sagas to move. */
interface Scope {
  readonly saga?: string;
  readonly id?: string;
  readonly version?: number;
}

type Groups = Answers["POST migration-plan"]["groups"];

const results = {
  moved: { tone: "good", planned: "would move", done: "moved" },
  ended: { tone: "quiet", planned: "had ended", done: "had ended" },
  left: { tone: "warn", planned: "would stay", done: "stayed" },
  unconfirmed: { tone: "bad", planned: "gave no answer", done: "gave no answer, and may have moved" },
} as const;

/** It is there while live sagas have a version to go to, which every engine must have. */
export function migrateButton(scope: Scope): Content {
  const { versions = [], engines = [] } = watch("health").value ?? {};
  const targets = versions.filter((loaded) => loaded.engines === engines.length);
  const moves = versions
    .filter(
      ({ saga, version, live }) => live > 0 && saga === (scope.saga ?? saga) && version === (scope.version ?? version),
    )
    .flatMap(({ saga, version: from }) =>
      targets.flatMap((target) =>
        target.saga === saga && target.version !== from ? { saga, from, to: target.version } : [],
      ),
    )
    .sort((a, b) => b.to - a.to);
  return moves.length > 0 && engineButton("Migrate…", () => choose(moves, scope.id));
}

function choose(moves: readonly Move[], id: string | undefined): void {
  const byLabel = new Map(moves.map((move) => [`${move.saga}: version ${move.from} to version ${move.to}`, move]));
  const labels = [...byLabel.keys()];
  const chosen = (label = ""): string => (byLabel.has(label) ? label : (labels[0] as string));
  const previewOf = (label?: string): undefined => void preview(byLabel.get(chosen(label)) as Move, id);
  if (labels.length === 1) previewOf();
  else {
    ask("Migrate between which versions?", () => ({
      submit: "Preview",
      body: ({ move }) => choice("Versions", "move", labels, chosen(move)),
      send: async ({ move }) => previewOf(move),
    }));
  }
}

function preview(move: Move, id: string | undefined): void {
  const { saga, from, to } = move;
  const prepare = async (): Promise<Form> => {
    const { plan, count, groups } = await post("migration-plan", { ...move, id });
    const planned = groupViews(saga, groups, "planned");
    if (count === 0) return { body: () => [h("p", "Nothing to migrate."), planned] };
    return {
      submit: `Migrate ${counted(count, "saga")}`,
      found: plan,
      body: (values, sending) => [
        h("p.muted", "A saga moves if its steps so far mean the same in both versions. The others go on as they are."),
        planned,
        reasonField(values, true),
        sending &&
          h("progress", {
            max: count,
            value: watch("migration-progress", { plan }).value?.answered,
            "aria-label": "Answered",
          }),
      ],
      send: async ({ reason }) => outcomeOf(move, await post("migrate", { plan, reason })),
    };
  };
  ask(`Migrate ${id === undefined ? `all ${saga} sagas` : `${saga}/${id}`} from version ${from} to ${to}?`, prepare);
}

function lineOf({ result, count, why }: Groups[number], tense: "planned" | "done"): string {
  return `${counted(count, "saga")} ${results[result][tense]}${why ? `: ${why}` : ""}.`;
}

function groupViews(saga: string, groups: Groups, tense: "planned" | "done"): Content {
  return groups.map((group) => {
    const sagas = group.ids.map((id) => ({ saga, id }));
    const names = group.result !== "moved" && sagaNames(sagas, group.count);
    return h(`div.result.${results[group.result].tone}`, h("b.state", lineOf(group, tense)), names);
  });
}

function outcomeOf({ saga, from }: Move, { groups, remaining }: Answers["POST migrate"]): Outcome {
  const kept =
    remaining > 0
      ? `Version ${from} still has ${counted(remaining, "live saga")}.`
      : `No live saga has version ${from} now.`;
  const again = groups.some(({ result }) => result === "unconfirmed");
  const tone = again ? "bad" : groups.some(({ result }) => result === "left") ? "warn" : "good";
  const text = [...groups.map((group) => lineOf(group, "done")), kept].join(" ");
  return { tone, text, details: [groupViews(saga, groups, "done"), h("p.result", kept)], again };
}
