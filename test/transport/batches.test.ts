import { expect, test } from "vitest";
import { inMessages } from "../../src/transport/batches.js";
import { decode } from "../../src/transport/codec.js";

test("items are cut into messages that fit, in their order, and one that cannot fit is alone", () => {
  const items = [10, 900, 5, 5000, 400, 400, 400, 1].map((length) => "x".repeat(length));
  const messages = [];
  const send = (data) => messages.push(data);
  inMessages({ maxPayload: 1000 }, items, (part) => ({ part }), send);
  expect(messages.flatMap((data) => decode(data).part)).toEqual(items);
  expect(messages.filter((data) => data.length > 1000).map((data) => decode(data).part)).toEqual([[items[3]]]);
});
