import { once } from "node:events";
import { connect, createServer } from "node:net";
import { expect, test } from "vitest";
import { world } from "../actors/world.js";
import { cleanUp, skald } from "../support/index.js";

test("a command ends though the first server that it tried never greeted it", async () => {
  const w = await world();
  await w.engine();
  const sockets = [];
  const accept = (socket) => {
    socket.on("error", () => {});
    if (sockets.push(socket) === 1) return;
    const broker = connect(w.broker.port, "127.0.0.1").on("error", () => {});
    socket.pipe(broker).pipe(socket);
  };
  const proxies = [createServer(accept), createServer(accept)];
  await Promise.all(proxies.map((proxy) => once(proxy.listen(0, "127.0.0.1"), "listening")));
  cleanUp(() => [...sockets.map((socket) => socket.destroy()), ...proxies.map((proxy) => proxy.close())]);
  const servers = proxies.map((proxy) => `127.0.0.1:${proxy.address().port}`).join();
  const { code, stdout } = await skald(["pause", "order", "--server", servers]).finished();
  expect([code, stdout, sockets.length]).toEqual([0, "order is paused\n", 2]);
});
