import { once } from "node:events";
import { connect, createServer } from "node:net";
import { expect, test } from "vitest";
import { storms } from "../../../tools/chaos/faults.js";
import { Link } from "../../../tools/chaos/link.js";
import { Random } from "../../../tools/chaos/random.js";
import { cleanUp, until } from "../../support/index.js";

function plan(seed) {
  const [brokers, engines, replicas, links] = ["b", "e", "r", "l"].map((name) => [1, 2, 3].map((n) => name + n));
  const fleet = {
    brokers,
    engines,
    replicas,
    links,
    routes: [{ ends: [0, 1] }],
    members: [...brokers, ...engines, ...replicas],
  };
  const planned = storms(fleet, { provider: {} }, new Random(seed, "faults"));
  return Array.from({ length: 20 }, () => planned.next().value);
}

test("the seed decides the storms, every kind comes in turn, and no target has two faults at once", () => {
  expect(plan(1)).toEqual(plan(1));
  expect(plan(1)).not.toEqual(plan(2));
  const kinds = plan(1).flatMap((storm) => storm.map(({ kind }) => kind));
  const count = new Set(kinds).size;
  expect(kinds).toEqual(
    expect.arrayContaining([
      "split one broker off",
      "damage a broker's files",
      expect.stringContaining("restore every broker"),
    ]),
  );
  expect(new Set(kinds.slice(0, count)).size).toBe(count);
  for (const storm of plan(1)) {
    const targets = storm.flatMap(({ targets }) => targets);
    expect(new Set(targets).size).toBe(targets.length);
  }
});

test("a link delivers held bytes late and in order, and drops connections while it is cut", async () => {
  let received = "";
  const server = createServer((socket) => {
    socket
      .on("error", () => {})
      .on("data", (bytes) => {
        received += bytes;
      });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const link = await Link.open("trial", [server.address().port]);
  cleanUp(() => [link.close(), server.close()]);
  const dial = (port = new URL(link.url).port) => connect(port, "127.0.0.1").on("error", () => {});
  const closed = (socket) => new Promise((resolve) => socket.resume().on("close", resolve));

  link.silence();
  await closed(dial().end("held "));
  dial(server.address().port).end("direct ");
  await until("the direct bytes", () => received);
  expect(received).toBe("direct ");
  link.mend();
  await until("the held bytes", () => received === "direct held ");

  const socket = dial();
  link.delay(100);
  socket.write("slow ");
  await until("the slow bytes", () => received.endsWith("slow "));
  link.cut();
  await Promise.all([closed(socket), closed(dial().end("refused"))]);
  expect(received).toBe("direct held slow ");
});
