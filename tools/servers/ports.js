import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";

/** Below the ports that Linux, macOS and Windows hand to clients and to servers that ask for any. */
const range = [20_000, 32_768];

/**
 * A loopback port that stays free while its server is down, for as long as this process lives. The system never hands
 * it out, and other callers pass it over since this process holds the UDP port of the same number.
 */
export async function reservePort(preferred = randomInt(...range)) {
  for (let port = preferred; ; port = randomInt(...range)) {
    const claim = createSocket("udp4").unref();
    try {
      await once(claim.bind(port, "127.0.0.1"), "listening");
      const probe = createServer().listen(port, "127.0.0.1");
      await once(probe, "listening");
      await once(probe.close(), "close");
      return port;
    } catch (error) {
      claim.close();
      if (error.code !== "EADDRINUSE") throw error;
    }
  }
}

export function reservePorts(count) {
  return Promise.all(Array.from({ length: count }, () => reservePort()));
}
