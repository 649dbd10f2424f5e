// How the benchmark calls into a process that it started, such as for its handlers' counters.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { Child } from "../../../dist/broker/child.js";

/** In the child: serves `functions` on loopback, and prints the port. */
export async function offer(functions) {
  const server = createServer(async (request, response) => {
    const { name, args } = await json(request);
    response.setHeader("connection", "close").end(JSON.stringify(await functions[name](...args)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  console.log(`control port ${server.address().port}`);
  return server;
}

/** In the parent: calls one of the functions that `child` offers. */
export async function ask(child, name, ...args) {
  const port = await child.until("the control port", () => /^control port (\d+)\n/m.exec(child.stdout)?.[1]);
  const response = await fetch(`http://127.0.0.1:${port}`, {
    method: "POST",
    body: JSON.stringify({ name, args }),
  }).catch(async (cause) => {
    await child.kill();
    throw new Error(`${name} failed:\n${child.stderr.slice(-2000)}`, { cause });
  });
  return response.json();
}

/** Starts a process that ends with its scope. */
export function launch(scope, command, args, options) {
  const child = new Child(command, args, options);
  scope.defer(() => child.kill());
  return child;
}
