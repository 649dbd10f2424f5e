import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { maskFor } from "../../src/core/masking.js";
import { forCallers, reasonOf } from "../../src/core/reasons.js";
import { describeThrown } from "../../src/core/thrown.js";

const describe = (thrown, payload?) => describeThrown(thrown, [payload]).replace(/ \(at [^)]*\)/g, "");
const coded = (message, code) => Object.assign(new Error(message), { code });
class QueryError extends Error {}

test.each([
  [
    new QueryError("failed", { cause: coded("duplicate", "23505") }),
    "QueryError: failed; caused by Error [23505]: duplicate",
  ],
  [
    new AggregateError([coded("v4", "ECONNREFUSED"), new RangeError("v6")]),
    "AggregateError [Error [ECONNREFUSED]: v4 | RangeError: v6]",
  ],
  [
    { status: 429, message: "slow down", error: { type: "limit" } },
    "Object [429]: slow down; caused by Object: type=limit",
  ],
  [{ ok: false, config: { token: "secret" } }, "Object: ok=false"],
  [new DOMException("gave up", "TimeoutError"), "TimeoutError [23]: gave up"],
  [runInNewContext('new TypeError("foreign", { cause: "why" })'), "TypeError: foreign; caused by why"],
  ["just\n  text", "just text"],
  [undefined, "undefined"],
  [Object.defineProperty({}, "message", { get: () => undefined.x }), "a value that has no text"],
])("what was thrown is told with its class and causes (%#)", (thrown, text) => expect(describe(thrown)).toBe(text));

test("a chain of causes ends, and a long message does not push it out", () => {
  const error = new Error("x".repeat(100_000), { cause: new Error("the root") });
  error.cause.cause = error;
  expect(describe(error)).toMatch(/^Error: x{400}…; caused by Error: the root; caused by …$/);
});

test("the place is the innermost one in the user's code, and never part of the message", () => {
  const error = new Error("params: a\n    at home (secret:1:2)");
  const calls = ["node:internal/x:1:1", "q (/app/node_modules/orm/q.js:2:2)", "async run (file:///my app/pay.ts:8:3)"];
  error.stack = `Error: ${error.message}${calls.map((call) => `\n    at ${call}`).join("")}`;
  expect(describeThrown(error, ["a\n    at home (secret:1:2)"])).toBe("Error: params: *** (at /my app/pay.ts:8:3)");
});

const long = "a note that is much longer than the driver cares to quote";
test.each([
  [
    { email: "Ann@Example.com", n: 1 },
    "values ($1, $2) params: ann@example.com,1 in 15ms",
    "values ($1, $2) params: ***,*** in 15ms",
  ],
  [['O\'Hara "Jo"'], `'O''Hara "Jo"' "O'Hara \\"Jo\\"" ?q=O'Hara%20%22Jo%22`, `'***' "***" ?q=***`],
  [long, `row contains (${long.slice(0, 30)}...)`, "row contains (***...)"],
  [
    [12345678901234567890n, new Date(0), Buffer.from("key!")],
    "12345678901234567890 1970-01-01T00:00:00.000Z \\x6b657921",
    "*** *** \\x***",
  ],
  [{ by: { "ann@example.com": 5 } }, "no row by ann@example.com", "no row by ***"],
  [{ card: "4242 4241" }, "Failed query: select $1\nparams: 42424241,x", "Failed query: select $1\nparams: ***"],
  [{ country: "NO" }, "no carrier serves NO", "no carrier serves ***"],
  [["an", "", true, null], "cannot find an item", "cannot find *** item"],
])("a payload's values are masked, however they are quoted (%#)", (payload, text, masked) => {
  expect(maskFor([payload])(text)).toBe(masked);
});

test.each([
  ["shop.ship gave no verdict on run within 1d: key (email)=(a@b.c) exists", "failed"],
  ["shop.ship gave no verdict on undo within 1d: nobody is listening on skald.cmd.a@b.c", "unheard"],
  ["shop.ship gave no verdict on run within 1m 30s", "timedOut"],
  ["shop.ship answered fenced to run, which only a settle may get", "fenced"],
  ["the saga's code failed at pay: no customer a@b.c", "threw"],
  ["the saga's actor keeps crashing: a@b.c", "crashed"],
])("a reason of format 1 gets a code, and loses what was thrown: %s", (message, code) => {
  const reason = reasonOf({ message });
  expect(reason.code).toBe(code);
  expect(forCallers(reason)).toContain(message.slice(0, 25));
  expect(forCallers(reason)).not.toContain("a@b.c");
});
