// The workload on Restate's SDK. It runs in a process of its own, which Restate's server calls over HTTP/2.
import { once } from "node:events";
import { createServer } from "node:http2";
import { json } from "node:stream/consumers";
import { offer } from "../support/control.js";
import { checkout } from "../workload.js";
import { keyedSteps } from "./keyed-steps.js";

// Without this the SDK hangs on Node 20.
Promise.withResolvers ??= () => {
  const resolvers = {};
  resolvers.promise = new Promise((resolve, reject) => Object.assign(resolvers, { resolve, reject }));
  return resolvers;
};
const restate = await import("@restatedev/restate-sdk");

const { counts, ...handlers } = await keyedSteps(await json(process.stdin));

const participants = restate.service({
  name: "participants",
  handlers: Object.fromEntries(
    Object.entries({ ...handlers, ping: () => true }).map(([name, handler]) => [
      name,
      async (context, input) => handler(input, context.request().id),
    ]),
  ),
});

const sagas = restate.service({
  name: "checkout",
  handlers: {
    inProcess: (context, input) =>
      checkout((name) => context.run(name, () => handlers[name](input, context.request().id))),
    calls: (context, input) => checkout((name) => context.serviceClient(participants)[name](input)),
  },
});

// The SDK's own `serve` listens on every interface.
const server = createServer(restate.createEndpointHandler({ services: [sagas, participants] }));
await once(server.listen(0, "127.0.0.1"), "listening");
await offer({ port: () => server.address().port, counts: () => counts });
