import { expect, test } from "vitest";
import { checkDeploy } from "../../../src/operator/check-deploy.js";
import { checkHealth } from "../../../src/operator/health.js";
import { readJournal } from "../../../src/operator/journal.js";
import { migrateSagas } from "../../../src/operator/migrate.js";
import { world } from "../world.js";
import { planOne, planTwo } from "./versions.js";

const request = { saga: "plan", from: 1, to: 2, by: "ops", reason: "a gift for all" };
const renew = ({ client }, id) => client.signal("plan", id, { name: "renewed", signalId: 1 });

test("held sagas move without their old code, and the log, the status and the deploy check follow", async () => {
  const w = await world({ timings: { surveyParticipantsMs: 50 } });
  const old = await w.engine({ sagas: [planOne] });
  for (const id of ["a", "past"]) await w.client.run(planOne, { id, input: { slow: id === "past" }, until: "hold" });
  await renew(w, "past");
  await old.stop();
  const engine = await w.engine({ sagas: [planTwo] });
  await Promise.all(["a", "past"].map((id) => w.reaches("plan", id, "stuck")));

  const why = "version 2 has gift before confirmed, which the saga has begun";
  const outcome = { moved: 1, left: 1, reasons: [{ why, count: 1, ids: ["past"] }] };
  expect(await migrateSagas(w.bus, { ...request, preview: true })).toMatchObject({ ...outcome, remaining: 2 });
  expect(await w.client.get("plan", "a")).toMatchObject({ version: 1, status: "stuck" });
  expect(await migrateSagas(w.bus, request)).toMatchObject({ ...outcome, remaining: 1 });
  expect(await migrateSagas(w.bus, { ...request, id: "a" })).toMatchObject({ moved: 1 });
  const { events } = await readJournal(w.bus, "plan", "a");
  expect(events.filter(({ type }) => type === "migrated")).toMatchObject([
    { version: 2, by: "ops", reason: request.reason },
  ]);

  await engine.stop();
  expect((await checkDeploy(w.bus, [planTwo])).problems).toMatchObject([{ kind: "dropped", version: 1, live: 1 }]);
  await w.engine({ sagas: [planTwo] });
  expect((await checkHealth(w.bus)).versions).toMatchObject([
    { version: 1, live: 1 },
    { version: 2, live: 1 },
  ]);
  await renew(w, "a");
  expect(await w.client.outcome("plan", "a")).toMatchObject({ status: "completed", output: 2 });
  expect(w.stand.standing("a")).toEqual(["hold", "gift"]);
});

test("the deploy check keeps a version that new sagas start on until every engine has a later one", async () => {
  const w = await world();
  const old = await w.engine({ sagas: [planOne] });
  await w.engine({ sagas: [planOne, planTwo] });
  expect((await checkDeploy(w.bus, [planTwo])).problems).toMatchObject([{ kind: "dropped", version: 1, live: 0 }]);
  await old.stop();
  expect((await checkDeploy(w.bus, [planTwo])).problems).toEqual([]);
});
