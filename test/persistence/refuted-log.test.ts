// A restore can take a later owner's fence away. The earlier owner's writes then succeed, and only a witness knows better.
import { expect, test, vi } from "vitest";
import { Hearing } from "../../src/actors/cluster/hearing.js";
import { readHead } from "../../src/persistence/heads.js";
import { salvageLog } from "../../src/persistence/log/reader.js";
import { answerSurvey } from "../../src/transport/survey.js";
import { order } from "../actors/sagas.js";
import { open, world } from "../actors/world.js";
import { cleanUp, until } from "../support/index.js";
import { archive } from "./archive-world.js";

const ofLaterOwner = (position) => ({ ...position, epoch: position.epoch + 1, seq: position.seq + 50 });
const outcomesOf = async (writes) => (await Promise.allSettled(writes)).map(({ status }) => status);

test("once a witness has seen more than the log has, no write is acknowledged, not even one under way", async () => {
  const { bus, own } = await archive();
  const owner = await own();
  const underWay = owner.journal("s/a", "running");
  await new Promise((resolve) => bus.beforeWrite(resolve));
  expect([owner.log.idle, owner.log.gathered]).toEqual([false, 0]);
  const checked = owner.requireContains([ofLaterOwner(owner.log.position)]).catch((error) => error);
  expect(await outcomesOf([underWay, owner.log.append(), owner.log.proveOwner()])).toEqual(Array(3).fill("rejected"));
  expect((await checked).message).toContain("has lost acknowledged writes");
  expect(owner.isDurable(owner.entries.get("s/a"))).toBe(false);
});

test("an owner that was only deposed reports no loss", async () => {
  const { own } = await archive();
  const [deposed, next] = [await own(), await own()];
  const checked = deposed.requireContains([next.log.position]);
  await expect(checked).rejects.toThrow("is moving to another engine");
});

test("after a reconnection, an owner hears its witnesses before it says that there is no such saga", async () => {
  const w = await world({ timings: { askWitnessesEveryMs: 600_000, hearWitnessesMs: 1000 } });
  const engine = await w.engine({ partitions: 1 });
  const position = await until("the head", async () => (await readHead(w.bus, 0, "latest")).positions[0]);
  answerSurvey(w.bus, "positions", () => ({ id: "witness", positions: [ofLaterOwner(position)] }));
  await w.bus.flush();
  await engine.context.bus.nats.reconnect();
  await until("the reconnection", () => w.logs.some(({ msg }) => msg.includes("is back")));
  await engine.context.bus.flush();
  await expect(w.once.get(order, "lost")).rejects.toMatchObject({ code: "unavailable" });
  await expect(w.once.get(order, "lost")).rejects.toThrow("is held");
});

test("after a reconnection, a witness that has gone away counts as unheard again", async () => {
  const w = await world({ timings: { askWitnessesEveryMs: 100, tellWitnessesEveryMs: 50, hearWitnessesMs: 50 } });
  const databases = [{ commands: ["shop.pay"], durable: true, watermarks: [], forgotten: [] }];
  const witness = await open(w.broker.url);
  answerSurvey(witness, "positions", () => ({ id: "witness", positions: [], databases }));
  await witness.flush();
  const beginAnew = vi.spyOn(Hearing.prototype, "beginAnew");
  cleanUp(() => beginAnew.mockRestore());
  const engine = await w.engine({ partitions: 1 });
  const [hearing] = beginAnew.mock.contexts;
  await until("the witness to be known", () =>
    salvageLog(w.bus, 0).then(({ checkpoint }) => checkpoint.witnesses?.length > 0),
  );
  await witness.close();
  expect(hearing.isUnheard("shop.pay")).toBe(false);
  await engine.context.bus.nats.reconnect();
  await until("the witness to be missed", () => hearing.isUnheard("shop.pay"));
});
