import { randomUUID } from "node:crypto";

/** In the order of their bytes. */
const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const tickMs = 16;

/**
 * Four digits of the clock and 72 random bits, fit for a subject. Commands' keys begin with it, so sagas that start together
 * have their rows side by side in a participant's indexes, and a commit writes a few pages in place of one for each row.
 */
export function newRunId(): string {
  let time = "";
  for (let rest = Math.floor(Date.now() / tickMs); time.length < 4; rest = Math.floor(rest / digits.length)) {
    time = digits[rest % digits.length] + time;
  }
  const uuid = randomUUID();
  return time + Buffer.from(uuid.slice(0, 6) + uuid.slice(24), "hex").toString("base64url");
}
