import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createClient } from "skald-sagas";
import { scenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { checkout, openBookstore } from "../../src/bookstore/index.js";
import { atB, atPay, atShip, begin, failureOf, none, order, paid, play, shop } from "../core/shop.js";
import { cleanUp, skald, tempDir } from "../support/index.js";
import { startStack } from "../support/stack.js";

const a = (head = begin({ version: 2 })) => head.compensable("a", shop.hold, ({ id }) => ({ id }));
const b = (head = a()) => head.compensable("b", shop.hold, ({ results }) => ({ after: results.a }));
const rest = (head, output = ({ results }) => results.pay) =>
  head
    .pivot("pay", shop.pay, none)
    .retryable("ship", shop.tell, ({ results }) => results.pay)
    .returns(output);

test("a saved history replays under a new version that does the same", async () => {
  const { history } = await atPay().advance("2m").expectSettle("pay").fenced().expectUndos("b", "a");
  const path = join(tempDir(), "history.json");
  writeFileSync(path, `\ufeff${JSON.stringify(history, null, 2).replaceAll("\n", "\r\n")}`);
  await scenario.fromHistory(rest(b()), path).expectCompensated({ step: "pay", code: "timedOut" });
});

test("a history from an engine with shorter time limits replays", async () => {
  const { history } = await scenario(order, { input: {}, stepTimeout: "1s" }).advance("1s");
  await scenario.fromHistory(order, history).expectUndos("a").expectCompensated();
});

test("the conversation goes on from where the history stops", async () => {
  const { history } = await atShip().advance("1d");
  await scenario.fromHistory(order, history).expectStuck("ship").retry().expectRun("ship").done().expectCompleted(paid);
});

test.each([
  ["an inserted step", rest(b(a().check("fraud", shop.ask, none))), 4, "run b: shop.hold", "run fraud: shop.ask"],
  ["a changed input", rest(a().compensable("b", shop.hold, none)), 4, '{"after":{}}', "run b: shop.hold {}"],
  ["a changed output", rest(b(), () => 1), 10, 'completed {"paymentId"', "completed 1"],
  ["a removed step", b().pivot("pay", shop.pay, none).returns(), 8, "run ship", "completed"],
  ["a stricter input", rest(b(a(begin({ input: z.object({ n: z.number() }) })))), 1, "started", "refused: input.n"],
])("%s is named as the first divergence", async (_, today, seq, recorded, now) => {
  const { history } = await atShip().done();
  const lines = (await failureOf(scenario.fromHistory(today, history))).message.split("\n");
  expect(lines[0]).toBe(`the definition and the history differ at event ${seq}`);
  expect(lines[1]).toContain(recorded);
  expect(lines[2]).toContain(now);
});

test("a difference beyond what the story shows of a payload is spelt out", async () => {
  const sending = (last) =>
    begin()
      .check("a", shop.ask, () => ({ text: "x".repeat(200), last }))
      .returns();
  const { history } = await play(sending(1));
  expect((await failureOf(scenario.fromHistory(sending(2), history))).message).toMatch(/"last":1.*\n.*"last":2/);
});

test("what is no whole history of this saga is refused", async () => {
  const { history } = await atB();
  const load = (source) => () => scenario.fromHistory(order, source);
  expect(load(join(tempDir(), "none.json"))).toThrow("cannot read the history: ENOENT");
  expect(load([])).toThrow("history: ");
  expect(load([{ type: "started" }])).toThrow("history[0].saga");
  expect(load(history.toSpliced(1, 1))).toThrow("lacks event 2");
  expect(load(history.map((line) => ({ ...line, saga: "trip" })))).toThrow("is of saga trip, not of order");
  expect(load(history.with(1, { ...history[1], id: "other" }))).toThrow("more than one saga");
  expect(load(history.with(1, { ...history[1], input: undefined }))).toThrow("lacks the payload of event 2");
});

test("what skald history prints of a real engine's sagas replays", async () => {
  const bookstore = await openBookstore({ inMemory: true });
  cleanUp(bookstore.close);
  const { url, bus } = await startStack({ sagas: [checkout], participants: bookstore.participants });
  for (const [title, status] of [
    ["Dune", "completed"],
    ["Middlemarch", "compensated"],
  ]) {
    await createClient(bus).run(checkout, { id: title, input: { books: [{ title, quantity: 3 }] } });
    const path = join(tempDir(), "history.json");
    writeFileSync(path, (await skald(["history", "checkout", title, "--json", "--server", url]).finished()).stdout);
    expect((await scenario.fromHistory(checkout, path)).answer.status).toBe(status);
  }
});
