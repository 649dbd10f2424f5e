// A fallback on a real engine, with real barriers, as an operator meets it.
import Database from "libsql";
import { audit, contract, implement, saga, sqlite, startParticipants } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { explain } from "../../src/operator/explain.js";
import { readJournal } from "../../src/operator/journal.js";
import { offersFor } from "../../src/operator/offers.js";
import { world } from "../actors/world.js";
import { cleanUp, skald } from "../support/index.js";

const Any = z.any();
const [main, spare] = ["main", "spare"].map((name) =>
  contract(name, { charge: { input: Any, output: Any, rejects: { declined: Any } } }),
);
const sale = saga("sale", { version: 1, input: Any })
  .failIf("screening", ({ input }) => input.risk > 90, { code: "fraud" })
  .firstOf("payment", (first) =>
    first
      .pivot("main", main.charge, ({ input }) => input, { timeout: "1s", retryFor: "2s" })
      .pivot("spare", spare.charge, () => ({})),
  )
  .returns(({ results }) => results.payment.by);

test("a saga is stuck while its first provider cannot say, and each way out charges once", async () => {
  const w = await world({ stand: false });
  const charges = [];
  let reachable = false;
  const participants = await startParticipants(w.bus, [
    implement(main, sqlite(new Database(":memory:")), {
      charge: {
        outside: true,
        keyLifetime: "1d",
        run({ id, input }) {
          if (input.lands && !charges.includes(`${id} main`)) charges.push(`${id} main`);
          throw new Error("the provider does not answer");
        },
        reconcile({ id, fenced }) {
          if (!reachable) throw new Error("the provider does not answer");
          return charges.includes(`${id} main`) ? {} : fenced();
        },
      },
    }),
    implement(spare, sqlite(new Database(":memory:")), { charge: { run: ({ id }) => charges.push(`${id} spare`) } }),
  ]);
  cleanUp(() => participants.stop());
  await w.engine({ sagas: [sale] });
  const cli = async (...args) => (await skald([...args, "--server", w.broker.url]).finished()).stdout;

  const inputs = { lost: {}, landed: { lands: true }, byHand: {}, cancelled: {}, risky: { risk: 99 } };
  const answers = await Promise.all(Object.entries(inputs).map(([id, input]) => w.client.run(sale, { id, input })));
  expect(answers.map(({ status, failure }) => failure?.code ?? status)).toEqual([...Array(4).fill("stuck"), "fraud"]);
  expect(charges).toEqual(["landed main"]);
  expect(await cli("show", "sale", "lost")).toMatch(
    /passed +screening\n +──── pivot ────\n.*stuck +payment.*\n> stuck +main.*\n +ahead +spare.*--verdict 'done\|failed'/s,
  );
  expect(await cli("show", "sale", "risky")).toMatch(/rejected +screening +fraud/);
  const offers = offersFor(await explain(w.bus, await readJournal(w.bus, "sale", "lost")));
  expect([offers.cancel, offers.resolve[0].verdicts[1].consequence]).toEqual([
    true,
    expect.stringContaining("next alternative"),
  ]);

  await w.client.resolve(sale, "byHand", { verdict: "failed", reason: "the provider's desk has no such charge" });
  reachable = true;
  expect((await w.client.cancel(sale, "cancelled")).receipt.result).toBe("settling");
  for (const id of ["lost", "landed"]) await w.client.retry(sale, id);
  const ends = await Promise.all(["lost", "landed", "byHand", "cancelled"].map((id) => w.client.outcome(sale, id)));
  expect(ends.map(({ output, failure }) => output ?? failure.code)).toEqual(["spare", "main", "spare", "cancelled"]);
  expect(charges.sort()).toEqual(["byHand spare", "landed main", "lost spare"]);
  expect(await cli("show", "sale", "lost")).toMatch(/done +payment +by spare\n +fenced +main.*\n +done +spare/);
  expect(await cli("show", "sale", "landed")).toMatch(/done +main.*\n +unused +spare/);
  expect(await cli("history", "sale", "lost")).toContain("before the next alternative is tried");
  expect(await cli("graph", "sale")).toMatch(/fails the saga if it holds.*first of payment.*-\.->\|otherwise\|/s);
  expect((await audit(w.bus)).findings).toEqual([]);
});
