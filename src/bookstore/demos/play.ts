import colors from "picocolors";
import { exitCodes } from "../../cli/exit.js";
import { type Lifetime, unlessAborted } from "../../cli/lifetime.js";
import { columns } from "../../cli/render/screen.js";
import { forgetRealSystems } from "../../cli/stack/serve-process.js";
import { SkaldError } from "../../core/errors.js";
import { capturedCents, violations } from "../index.js";
import type { BookstoreState } from "../state.js";
import { choreographyDemos } from "./choreography.js";
import { failureDemos } from "./failures.js";
import { isolationDemos } from "./isolation.js";
import { type Demo, type Ending, Stage } from "./stage.js";
import { variantDemos } from "./variants.js";

const demos = new Map(Object.entries({ ...failureDemos, ...choreographyDemos, ...isolationDemos, ...variantDemos }));

export function listDemos(withTitles: boolean): string[] {
  return columns([...demos].map(([name, { title }]) => (withTitles ? [name, title] : [name])));
}

export async function playDemo(name: string, lifetime: Lifetime): Promise<void> {
  const demo = demos.get(name);
  if (!demo) throw new SkaldError("notFound", `there is no demo ${JSON.stringify(name)}: see skald demo --list`);
  // A demo that is interrupted has not shown anything.
  process.exitCode = exitCodes.failed;
  forgetRealSystems();
  console.log(colors.bold(demo.title));
  const stage = await Stage.open(lifetime);
  await unlessAborted(lifetime.signal, demo.play(stage));
  const state = await stage.shop.state();
  const rows = Object.entries(endingOf(state)).map(([part, text]) => [`  ${part}`, text]);
  console.log(`\n${colors.bold("In the services' own records")}\n${columns(rows).join("\n")}`);
  for (const fault of violations(state, { allowReversals: true })) console.log(colors.yellow(`  Broken: ${fault}`));
  const wrong = [...stage.wrong, ...judge(demo, state)];
  for (const line of wrong) console.log(colors.red(`WRONG: ${line}`));
  if (wrong.length === 0) process.exitCode = exitCodes.ok;
}

/** How the state differs from the ending that the demo is meant to show. */
export function judge({ ending, broken = false }: Pick<Demo, "ending" | "broken">, state: BookstoreState): string[] {
  const found = endingOf(state);
  const wrong = (Object.keys(ending) as (keyof Ending)[])
    .filter((part) => found[part] !== ending[part])
    .map((part) => `${part} should be ${ending[part]}`);
  const balanced = violations(state, { allowReversals: true }).length === 0;
  return balanced === broken ? [...wrong, `the records should ${broken ? "not " : ""}agree with each other`] : wrong;
}

function endingOf({ orders, stock, ledger, shipments, mails }: BookstoreState): Required<Ending> {
  const list = (items: readonly string[]): string => items.join(", ") || "none";
  const kinds = (entries: readonly { kind: string }[]): string => list(entries.map(({ kind }) => kind));
  const cancelled = new Set(shipments.map(({ target }) => target));
  return {
    orders: list(orders.map(({ id, status, reason }) => `${id} ${status}${reason ? ` (${reason})` : ""}`)),
    stock: list(stock.map(({ title, available }) => `${title} ${available}`)),
    captured: `${(capturedCents(ledger) / 100).toFixed(2)} EUR`,
    provider: kinds(ledger),
    shipments: list(
      shipments.filter(({ kind }) => kind === "ship").map(({ id }) => (cancelled.has(id) ? `${id} cancelled` : id)),
    ),
    mails: list(mails.map(({ kind }) => kind).sort()),
  };
}
