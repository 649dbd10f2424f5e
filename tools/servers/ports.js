import { once } from "node:events";
import { createServer } from "node:net";
import { isPortTaken } from "../../dist/broker/child.js";

const attempts = 5;

/** For servers that cannot choose their own ports. Another process may take a free port first, so it tries again. */
export async function withFreePorts(count, start) {
  for (let attempt = 1; ; attempt++) {
    const holders = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
    await Promise.all(holders.map((holder) => once(holder, "listening")));
    const ports = holders.map((holder) => holder.address().port);
    await Promise.all(holders.map((holder) => once(holder.close(), "close")));
    try {
      return await start(ports);
    } catch (error) {
      if (attempt === attempts || !isPortTaken(error)) throw error;
    }
  }
}
