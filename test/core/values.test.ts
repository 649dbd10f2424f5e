// Payloads, durations and ids.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { toMs, toPositiveMs } from "../../src/core/duration.js";
import { checkId, checkName } from "../../src/core/names.js";
import { maxPayloadBytes, samePayload, toPayload } from "../../src/core/payload.js";
import { encode, msgpack } from "../../src/transport/codec.js";

const seeded = { seed: 7, numRuns: 300 };

describe("a payload", () => {
  const cycle = {};
  cycle.x = cycle;

  test.each([
    [new Date(Number.NaN), "input.a[0] is an invalid Date"],
    [10n ** 1000n, "input.a[0] has over 1000 digits"],
    [Number.NaN, "input.a[0] is NaN"],
    [-Infinity, "input.a[0] is -Infinity"],
    [undefined, "input.a[0] is undefined"],
    [new Map(), "input.a[0] is a Map"],
    [new Float32Array(1), "input.a[0] is a Float32Array"],
    [() => {}, "input.a[0] is a function"],
    [cycle, "input.a[0].x contains itself"],
    ["\ud800", "input.a[0] holds half of a surrogate pair"],
    [JSON.parse('{"__proto__": 1}'), 'input.a[0] has a key named "__proto__"'],
  ])("is refused with its path (%#)", (value, message) => {
    expect(() => toPayload({ a: [value] }, "input")).toThrow(message);
  });

  test("drops undefined fields and the sign of zero, and may hold a value twice", () => {
    const shared = { n: -0, gone: undefined };
    expect(toPayload([shared, shared], "input")).toStrictEqual([{ n: 0 }, { n: 0 }]);
  });

  test("may be 64 levels deep", () => {
    const nested = (depth) => JSON.parse("[".repeat(depth) + "]".repeat(depth));
    expect(toPayload(nested(64), "input")).toEqual(nested(64));
    expect(() => toPayload(nested(65), "input")).toThrow("more than 64 levels");
  });

  test("that is far too large is refused before it is all read", () => {
    const vast = [Array(1000).fill(Array(1000).fill(Array(1000).fill(Array(1000).fill(0))))];
    expect(() => toPayload(vast, "input")).toThrow(expect.objectContaining({ code: "tooLarge" }));
  });

  /** Pads a value to exactly the limit, as the real encoder measures it, and then by one byte more. */
  function expectExactLimit(value) {
    const room = maxPayloadBytes - encode([value, "x".repeat(70_000)]).length + 70_000;
    expect(() => toPayload([value, "x".repeat(room)], "input")).not.toThrow();
    expect(() => toPayload([value, "x".repeat(room + 1)], "input")).toThrow("larger than 256 KiB");
  }

  test("is measured as the encoder writes it, at every change of width", () => {
    const edges = [5, 6, 7, 8, 15, 16, 31, 32, 53].flatMap((bits) => [-1, 0, 1].map((by) => 2 ** bits + by));
    for (const edge of edges) for (const number of [edge, -edge, edge + 0.5]) expectExactLimit(number);
    for (const bytes of [1, 2, 3, 4, 8, 9, 16, 255, 256]) {
      const edge = 1n << BigInt(8 * bytes - 1);
      for (const bigint of [edge - 1n, edge, -edge, -edge - 1n]) expectExactLimit(bigint);
    }
    for (const seconds of [0, 2 ** 32, 2 ** 34]) {
      for (const by of [-1000, -1, 0, 1]) expectExactLimit(new Date(seconds * 1000 + by));
    }
    for (const length of [0, 15, 16, 31, 32, 255, 256, 65_535, 65_536]) {
      expectExactLimit("x".repeat(length));
      expectExactLimit("ş".repeat(length));
      expectExactLimit(Buffer.alloc(length));
      expectExactLimit(Array(length).fill(0));
      expectExactLimit(Object.fromEntries(Array.from({ length: length % 1000 }, (_, index) => [`k${index}`, null])));
    }
  });

  test("is measured as the encoder writes it, whatever it holds", () => {
    const values = fc
      .jsonValue({ stringUnit: "grapheme" })
      .filter((value) => !JSON.stringify(value).includes("__proto__"));
    fc.assert(
      fc.property(values, (value) => expectExactLimit(toPayload(value, "input"))),
      { ...seeded, numRuns: 100 },
    );
  });

  test("that is accepted comes back from the journal's encoding unchanged", () => {
    const key = fc.constantFrom("constructor", "toJSON", "hasOwnProperty", "toString", "0", "", "\ufeffk");
    const values = fc.dictionary(
      key,
      fc.oneof(fc.jsonValue({ stringUnit: "binary" }), fc.double(), fc.maxSafeInteger()),
    );
    let accepted = 0;
    const roundTrips = (value) => {
      let copy = null;
      try {
        copy = toPayload(value, "input");
      } catch (error) {
        return error.code === "invalid";
      }
      accepted++;
      return samePayload(msgpack.unpack(msgpack.pack(copy)), copy);
    };
    fc.assert(fc.property(values, roundTrips), seeded);
    expect(accepted).toBeGreaterThan(150);
  });
});

describe("a duration", () => {
  test.each([
    ["500ms", 500],
    ["1.5s", 1500],
    ["2m", 120_000],
    [" 2 minutes ", 120_000],
    ["1h 30m", 5_400_000],
    ["1h30m", 5_400_000],
    ["30d", 2_592_000_000],
    [0.2, 1],
  ])("%j is %d ms", (duration, ms) => expect(toMs(duration, "timeout")).toBe(ms));

  test.each([
    "",
    "30",
    "2 minuts",
    "-5s",
    "1h 30",
    "1,5s",
    "1e3s",
    "soon",
    -1,
    Number.NaN,
    Infinity,
    1e300,
    5n,
    null,
    {},
  ])("%s is refused", (duration) => expect(() => toMs(duration, "timeout")).toThrow("timeout must be a duration"));

  test("that is a limit is not zero", () => expect(() => toPositiveMs("0s", "timeout")).toThrow("longer than zero"));
});

describe("an id", () => {
  test.each(["a.b", "*", ">", "a b", "sipariş-1", "ş".repeat(128)])("%s stays as it is", (id) =>
    expect(checkId(id)).toBe(id),
  );

  test("that is an integer counts as its digits", () => expect(checkId(1042)).toBe("1042"));

  test.each([undefined, null, "", `${"ş".repeat(128)}x`, "a\nb", "\u0085", "\ud800", 1.5, 2 ** 53, {}])(
    "%j is refused",
    (id) => expect(() => checkId(id)).toThrow(/^id (is|must)/),
  );
});

test.each(["", "a.b", "a b", "*", "1st", "a\n", "x".repeat(65), undefined])("the name %j is refused", (name) =>
  expect(() => checkName(name, "the name")).toThrow("must start with a letter"),
);
