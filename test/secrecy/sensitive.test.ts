import { type } from "arktype";
import { contract, event, saga } from "skald-sagas";
import * as v from "valibot";
import { expect, test } from "vitest";
import { z } from "zod";
import { sensitiveFieldsOf } from "../../src/core/definition.js";
import { Redactor } from "../../src/core/redaction.js";

const card = "4000056655665556";

function shown(fields, source, payload = source) {
  const redactor = new Redactor(fields);
  redactor.learn(source);
  return redactor.payload(payload);
}

test("a field is hidden at any depth, through arrays and under any key", () => {
  const guests = [{ name: "Ann", passport: { number: "X1", issued: new Date(0) } }, { name: "Bo" }];
  expect(shown(["guests.passport"], { trip: { guests }, passport: "shown" })).toEqual({
    trip: { guests: [{ name: "Ann", passport: "***" }, { name: "Bo" }] },
    passport: "shown",
  });
  expect(shown(["cards.*.cvc"], { cards: { a: { cvc: 1, n: 2 } } })).toEqual({ cards: { a: { cvc: "***", n: 2 } } });
  expect(shown(["*"], "all of it")).toBe("***");
  expect(shown(["vip"], { vip: true, paid: true })).toEqual({ vip: "***", paid: true });
});

test.each([
  ["as it is", card],
  ["as a number", Number(card)],
  ["as a bigint", BigInt(card)],
  ["in groups", "4000-0566 5566 5556"],
  ["in a text", `Card ${card} was charged`],
  ["cut short", card.slice(0, 12)],
  ["as bytes", Buffer.from(card)],
  ["in another case", "ANN@EXAMPLE.COM"],
  ["short, and alone", 737],
])("a value that was copied is hidden: %s", (_, copy) => {
  const source = { payer: { card, email: "ann@example.com", cvc: "737" } };
  const kept = { cents: 17370, last4: "5556", title: "Dune" };
  expect(shown(["payer"], source, { list: [{ copy }], ...kept })).toEqual({ list: [{ copy: "***" }], ...kept });
});

test("a value is hidden as a key, and in an error's text", () => {
  const redactor = new Redactor(["card", "limits"]);
  redactor.learn({ card, limits: { "ann@example.com": 5 } });
  expect(redactor.payload({ [card]: 1, other: "ann@example.com" })).toEqual({ "***1": 1, other: "***" });
  expect(redactor.payload({ "ANN@example.com": 1, cardNumber: 2 })).toEqual({ "***1": 1, cardNumber: 2 });
  expect(shown(["account"], { account: 12345678901 }, { 12345678901: 1 })).toEqual({ "***1": 1 });
  expect(redactor.text(`no such card: ${card}.`)).toBe("no such card: ***.");
  expect(redactor.text("4000 0566 5566 5556 or 4000-0566-5566-5556?")).toBe("*** or ***?");
});

test("a saga has the marks of its commands, signals and children, with any schema and the same fingerprint", () => {
  const build = (marked) => {
    const mark = (field) => (marked ? { sensitive: [field] } : {});
    const { pay } = contract("bank", {
      pay: { input: v.object({ iban: v.string() }), output: z.any(), ...mark("iban") },
    });
    const child = saga("child", { version: 1, input: type({ tax: "string" }), ...mark("tax") })
      .check("pay", pay, () => ({ iban: "" }))
      .returns();
    return saga("parent", { version: 1, input: z.object({ name: z.string() }), ...mark("name") })
      .waitFor("code", z.object({ pin: z.string() }), { timeout: "1m", ...mark("pin") })
      .saga("child", child, () => ({ tax: "" }))
      .returns();
  };
  expect(sensitiveFieldsOf(build(true))).toEqual(["iban", "name", "pin", "tax"]);
  expect(build(true).fingerprint).toBe(build(false).fingerprint);
});

test.each(["card", ["cards[].number"], ["card..number"], [1], true])("%j is refused as marks", (sensitive) => {
  expect(() => event("Paid", z.any(), { sensitive })).toThrow("sensitive of event Paid must be a list of fields");
});
