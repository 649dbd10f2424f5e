import { runInNewContext } from "node:vm";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { fromJsonText, fromStoredText, toJsonText, toStoredText } from "../../src/core/json-form.js";
import { clonePayload, samePayload, toPayload } from "../../src/core/payload.js";
import { decode, encode, packChecked } from "../../src/transport/codec.js";

const key = fc.constantFrom("a", "$skald.date", "$$skald.bigint", "$skald.", "$date", "toJSON", "__proto_", "\ufffd");
const { payload } = fc.letrec((tie) => ({
  payload: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom(null, true, 2 ** 53, -1e20, "12345678901234567890", '"\\', "\ufffd", "typed:1", 0n),
    fc.double({ noNaN: true, noDefaultInfinity: true }),
    fc.date({ noInvalidDate: true }),
    fc.bigInt(),
    fc.bigInt({ min: -200n, max: 200n }),
    fc.uint8Array(),
    fc.array(tie("payload"), { maxLength: 4 }),
    fc.dictionary(key, tie("payload"), { maxKeys: 3 }),
  ),
}));

test.each([
  ["MessagePack", (body) => decode(encode(body))],
  ["the journal's MessagePack", (body) => decode(packChecked(body))],
  ["JSON", (body) => decode(encode(body, "json"))],
  ["a text column", (body) => fromStoredText(toStoredText(body))],
  ["a copy", clonePayload],
])("any payload comes back unchanged from %s", (_name, roundTrip) => {
  const holds = (value) => {
    const body = toPayload({ value }, "input");
    const back = roundTrip(body);
    expect(toPayload(back, "input")).toStrictEqual(body);
    expect(samePayload(back, body)).toBe(true);
  };
  fc.assert(fc.property(payload, holds), { seed: 3, numRuns: 400 });
});

test("payloads differ if their dates, bytes or types do", () => {
  const values = [new Date(1), new Date(2), Buffer.from([1]), Buffer.from([2]), {}, { 0: 1 }, [1], 1n, 1];
  for (const a of values) expect(values.filter((b) => samePayload(a, clonePayload(b)))).toEqual([a]);
});

test("values of another realm are as good as our own", () => {
  const foreign = runInNewContext("({ list: [{ at: new Date(5) }], bytes: new Uint8Array([7]) })");
  expect(toPayload(foreign, "output")).toStrictEqual({ list: [{ at: new Date(5) }], bytes: Buffer.from([7]) });
  expect(() => toPayload(runInNewContext("new (class Cart {})()"), "output")).toThrow("output is a Cart");
});

describe("JSON", () => {
  test("has the documented form", () => {
    expect(toJsonText([new Date(0), -5n, Buffer.from("hi"), { "$skald.date": 1 }])).toBe(
      '[{"$skald.date":"1970-01-01T00:00:00.000Z"},{"$skald.bigint":"-5"},{"$skald.bytes":"aGk="},{"$$skald.date":1}]',
    );
    expect(fromJsonText('{"\\u0024sk\\u0061ld.date": "1970-01-01T01:00:00+01:00"}')).toEqual(new Date(0));
  });

  test("keeps every digit of an integer", () => {
    const text = '[9007199254740991, 9007199254740993, -9007199254740993, "9007199254740993", 0.12345678901234567]';
    expect(fromJsonText(text)).toEqual([
      2 ** 53 - 1,
      2n ** 53n + 1n,
      -(2n ** 53n) - 1n,
      "9007199254740993",
      0.12345678901234566,
    ]);
  });

  test.each([
    ['{"$skald.date":"2026-02-30T00:00:00Z"}', "needs a time with its zone"],
    ['{"$skald.date":"2026-03-01T10:00:00"}', "needs a time with its zone"],
    ['{"$skald.bigint":5}', "needs a string"],
    ['{"$skald.bigint":""}', "needs a string"],
    ["9".repeat(1001), "up to 1000 digits"],
    ['{"$skald.bytes":"a b"}', "needs base64"],
    ['{"$skald.bigint":"5","b":1}', "alone in its map"],
    ['{"$skald.set":"5"}', "must be one of"],
  ])("is refused if it misuses the form (%#)", (text, message) => {
    expect(() => decode(Buffer.from(`{"input":${text}}`))).toThrow(message);
  });

  test("that was stored before the form existed opens as it was written", () => {
    const old = { a: { "$skald.bigint": "5" }, b: { "$$skald.date": 1 }, c: 1e20 };
    expect(fromStoredText(JSON.stringify(old))).toStrictEqual(old);
  });
});

describe("MessagePack", () => {
  const withId = (hex) => Buffer.from(`81a26964${hex}`, "hex");

  test("reads another language's int64 as a number for as long as that is exact", () => {
    expect(decode(withId("d30000000000000005")).id).toBe(5);
    expect(decode(withId("d30020000000000001")).id).toBe(2n ** 53n + 1n);
  });

  test.each(["a261ff", "a261c3", "a3eda080", `d964${"61".repeat(99)}fe`, "81a1ff01", "92a3efbfbda1ff"])(
    "refuses a string that is not UTF-8 (%#)",
    (hex) => expect(() => decode(withId(hex))).toThrow("not valid UTF-8"),
  );

  test("refuses the key __proto__", () => {
    expect(() => decode(withId(`81a9${Buffer.from("__proto__").toString("hex")}01`))).toThrow('named "__proto__"');
  });
});
