import { expect, test, vi } from "vitest";

async function loadCopy() {
  vi.resetModules();
  return {
    ...(await import("../../src/core/errors.js")),
    ...(await import("../../src/transport/requester.js")),
    ...(await import("../../src/transport/jetstream/api.js")),
    ...(await import("../../src/cli/exit.js")),
  };
}

const ours = await loadCopy();
const theirs = await loadCopy();

test("an error of another copy is an instance of its class and of that class's parent, and of no other", () => {
  expect(theirs.SkaldError).not.toBe(ours.SkaldError);
  const classesOf = (error) =>
    ["SkaldError", "NoAnswer", "JetStreamError", "StorageFault"].filter((name) => error instanceof ours[name]);
  expect(classesOf(new theirs.SkaldError("busy", ""))).toEqual(["SkaldError"]);
  expect(classesOf(new theirs.NoAnswer("a", "timeout"))).toEqual(["SkaldError", "NoAnswer"]);
  expect(classesOf(new theirs.JetStreamError(1, ""))).toEqual(["SkaldError", "JetStreamError"]);
  expect(classesOf(new theirs.StorageFault(""))).toEqual(["StorageFault"]);
  const namesake = Object.assign(new Error(), { name: "SkaldError", code: "busy" });
  expect([namesake, null, undefined, "SkaldError", ours.SkaldError].flatMap(classesOf)).toEqual([]);
});

test("a user's subclass matches its own instances only", () => {
  class Refusal extends ours.SkaldError {}
  expect(new Refusal("busy", "") instanceof Refusal).toBe(true);
  expect(new Refusal("busy", "") instanceof theirs.SkaldError).toBe(true);
  expect(new ours.SkaldError("busy", "") instanceof Refusal).toBe(false);
});

test("the command's exit code follows an error of the application's copy", () => {
  expect(ours.exitCodeOf(new theirs.SkaldError("notFound", ""))).toBe(3);
});
