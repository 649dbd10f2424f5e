import { writeFileSync } from "node:fs";
import { Agent, request } from "node:http";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { reservePorts } from "../../servers/ports.js";
import { ask, launch } from "../support/control.js";
import { requireLoopbackOnly } from "../support/network.js";
import { checkCounts, measure } from "../workload.js";

const require = createRequire(import.meta.url);

/** `shape` is `inProcess` or `calls`. One partition and a plain HTTP client are Restate's fastest on a small machine. */
export async function startRestate(scope, { wrap }, { work, places }, shape) {
  requireLoopbackOnly();
  const manifest = require.resolve(`@restatedev/restate-server-${process.platform}-${process.arch}/package.json`);
  const [ingress, admin, fabric] = await reservePorts(3);
  const config = join(scope.dir, "restate.toml");
  const settings = [
    `base-dir = ${JSON.stringify(join(scope.dir, "restate"))}`,
    "default-num-partitions = 1",
    "disable-telemetry = true",
    'log-filter = "warn"',
    'listen-mode = "tcp"',
    'bind-ip = "127.0.0.1"',
    'advertised-host = "127.0.0.1"',
    `bind-port = ${fabric}`,
    `admin.bind-port = ${admin}`,
    `ingress.bind-port = ${ingress}`,
  ];
  writeFileSync(config, settings.join("\n"));
  const server = launch(scope, wrap(join(dirname(manifest), "bin/restate-server")), ["-c", config], {
    env: { PATH: process.env.PATH },
  });
  const node = work === "sqlite" ? wrap(process.execPath) : process.execPath;
  const app = launch(scope, node, [join(import.meta.dirname, "restate-app.js")], {
    env: { ...process.env, RESTATE_LOGGING: "WARN" },
    input: JSON.stringify({ work, places }),
  });

  const agent = new Agent({ keepAlive: true, maxFreeSockets: Infinity });
  scope.defer(() => agent.destroy());
  const uri = `http://127.0.0.1:${await ask(app, "port")}`;
  const attempt = (port, path, body) => () => post(agent, port, path, body).catch(() => false);
  await server.until("Restate to register the workload", attempt(admin, "/deployments", { uri }));
  await server.until("Restate to serve", attempt(ingress, "/participants/ping", {}));

  const run = (_id, input) => post(agent, ingress, `/checkout/${shape}`, input);
  return {
    versions: { restate: require(manifest).version },
    pids: () => ({ server: [server.process.pid], app: [app.process.pid], client: [process.pid] }),
    measure: (plan, first) => measure(run, plan, first),
    check: async (sagas) => checkCounts(await ask(app, "counts"), sagas),
  };
}

function post(agent, port, path, body) {
  const headers = { "content-type": "application/json" };
  return new Promise((resolve, reject) => {
    request({ agent, host: "127.0.0.1", port, path, method: "POST", headers }, (response) => {
      let text = "";
      response.on("data", (chunk) => {
        text += chunk;
      });
      response.on("end", () => {
        if (response.statusCode < 300) resolve(JSON.parse(text));
        else reject(new Error(`Restate answered ${path} with ${response.statusCode}: ${text}`));
      });
    })
      .on("error", reject)
      .end(JSON.stringify(body));
  });
}
