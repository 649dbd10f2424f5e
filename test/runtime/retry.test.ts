import { expect, test, vi } from "vitest";
import { retry } from "../../src/runtime/retry.js";

const failing = (...messages) => {
  const attempt = vi.fn().mockResolvedValue("answered");
  for (const message of messages) attempt.mockRejectedValueOnce(new Error(message));
  return attempt;
};
const mayRepeat = ({ message }) => message === "away";

test("it repeats what may be repeated, and passes on the first failure that may not", async () => {
  expect(await retry(failing("away", "away"), { mayRepeat, firstPauseMs: 1 })).toBe("answered");
  await expect(retry(failing("away", "refused"), { mayRepeat, firstPauseMs: 1 })).rejects.toThrow("refused");
});

test("it gives the last failure when the next pause would outlast its time", async () => {
  const attempt = failing("away");
  await expect(retry(attempt, { mayRepeat, forMs: 1000, firstPauseMs: 3_600_000 })).rejects.toThrow("away");
  expect(attempt).toHaveBeenCalledTimes(1);
});

test("an abort ends a pause at once, with its own reason", async () => {
  const stopping = new AbortController();
  const attempt = failing("away");
  const retrying = retry(attempt, { mayRepeat, signal: stopping.signal, firstPauseMs: 3_600_000 });
  setImmediate(() => stopping.abort(new Error("stopping")));
  await expect(retrying).rejects.toThrow("stopping");
  expect(attempt).toHaveBeenCalledTimes(1);
});

test("it counts the failures, and skips the pause when told to", async () => {
  const heard = vi.fn(() => "atOnce");
  expect(await retry(failing("a", "b"), { mayRepeat: heard, firstPauseMs: 3_600_000 })).toBe("answered");
  expect(heard.mock.calls.map(([, failures]) => failures)).toEqual([1, 2]);
});
