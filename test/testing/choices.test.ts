import { contract, implement, memory } from "skald-sagas";
import { defineCheck, explore, faultScenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { Any, begin, failureOf, none } from "../core/shop.js";

const charge = { input: Any, output: Any, rejects: { declined: Any } };
const [main, spare] = ["main", "spare"].map((name) => contract(name, { charge }));
const desk = contract("desk", { seat: { input: Any, output: Any, undoable: true } });

const seated = (version) =>
  begin({ version })
    .compensable("seat", desk.seat, none)
    .failIf("banned", ({ input }) => !!input.banned);
const paying = (steps) =>
  steps.firstOf("pay", (first) => first.pivot("main", main.charge, none).pivot("spare", spare.charge, none)).returns();

/** The first provider is an outside system, and `reconcile` says what it knows of a call. */
function ticketCheck({ reconcile = (context, charged) => (charged ? {} : context.fenced()), ...spec } = {}) {
  return defineCheck({
    saga: paying(seated(1)),
    cases: { plain: { input: {}, rival: false } },
    ...spec,
    setUp() {
      const charges = new Set();
      const stopped = new Set();
      let seats = 0;
      const take = ({ key, reject }) =>
        stopped.has(key) && !charges.has(key) ? reject("declined", {}) : charges.add(key) && {};
      const ask = (context) => stopped.add(context.key) && reconcile(context, charges.has(context.key));
      return {
        participants: [
          implement(desk, memory(), { seat: { run: () => ({ seats: ++seats }), undo: () => void seats-- } }),
          implement(main, memory(), { charge: { outside: true, keyLifetime: "30d", run: take, reconcile: ask } }),
          implement(spare, memory(), { charge: { run: take } }),
        ],
        invariants([{ status }]) {
          const sales = status === "completed" ? 1 : 0;
          return [
            ...(charges.size === sales ? [] : [`${charges.size} charges for ${sales} sales`]),
            ...(seats === sales ? [] : [`${seats} seats for ${sales} sales`]),
          ];
        },
      };
    },
  });
}

test("a fallback charges once under every pair of faults, and a failure that no case meets is a gap", async () => {
  const { notCovered } = await explore(ticketCheck(), { samples: 0 });
  expect(notCovered).toContain("the failure at banned, whose condition no case meets");
  expect(notCovered.join()).not.toContain("pay.spare");
  const banned = await explore(ticketCheck({ cases: { banned: { input: { banned: true } } } }), {
    faults: 1,
    samples: 0,
  });
  expect(banned.notCovered.join()).not.toContain("banned");
});

test("it finds the double charge of a first provider that is fenced on a guess", async () => {
  const schedule = {
    case: "plain",
    faults: ["crashParticipant at run pay.main, afterCall", "lateRequest at run pay.main #2"],
  };
  await faultScenario(ticketCheck(), schedule);
  const { message } = await failureOf(faultScenario(ticketCheck({ reconcile: ({ fenced }) => fenced() }), schedule));
  expect(message).toContain("2 charges for 1 sales");
});

test("it tries a migration at every moment, and finds what only migrated sagas do", async () => {
  const sound = await explore(ticketCheck({ migrateTo: paying(seated(2).sleep("think", "1h")) }), { samples: 0 });
  expect(sound.notCovered.join()).not.toContain("think");
  const migrateTo = paying(seated(2).compensable("again", desk.seat, none));
  const { report } = await failureOf(explore(ticketCheck({ migrateTo }), { samples: 0 }));
  expect(report.violation).toMatchObject({
    problems: ["2 seats for 1 sales"],
    schedule: { faults: ["migrate at run seat"] },
  });
  expect(() => ticketCheck({ migrateTo: paying(seated(1)) })).toThrow("another version");
});
