// The console's HTTP server. Whoever can call it can mend sagas and read payloads, so it trusts nothing but its token.
import { randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { createRequire } from "node:module";
import type { AddressInfo } from "node:net";
import { extname } from "node:path";
import { json } from "node:stream/consumers";
import { messageOf, SkaldError } from "../../core/errors.js";
import { toJsonText } from "../../core/json-form.js";
import type { Bus } from "../../transport/bus.js";
import { httpCodes } from "../../transport/wire.js";
import { createRoutes } from "./api.js";
import type { Route } from "./routes/route.js";

export interface ConsoleOptions {
  /** Default: any that is free. */
  readonly port?: number;
  /** Who the journal says has acted. Default: this process's user and host. */
  readonly by?: string;
}

export interface RunningConsole {
  /** With the token in it. */
  readonly url: string;
  stop(): Promise<void>;
}

/** The page's markup and styles, and its compiled scripts. These paths are the same from src and from dist. */
const assetFolders = ["src/operator/console/assets/", "dist/operator/console/page/"].map(
  (path) => new URL(`../../../${path}`, import.meta.url),
);
/** Served in the place of the page's file of that name, since a browser cannot import a package by its name. */
const preactPath = createRequire(import.meta.url).resolve("preact");
const mediaTypes: Record<string, string> = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
};
const maxBodyBytes = 1024 * 1024;
const safeguards = {
  "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  "Referrer-Policy": "same-origin",
  "X-Content-Type-Options": "nosniff",
  "Cross-Origin-Resource-Policy": "same-origin",
  "Cache-Control": "no-store",
};

interface Site {
  readonly token: string;
  readonly assets: ReadonlyMap<string, Buffer>;
  readonly routes: ReadonlyMap<string, Route>;
  /** The questions that are being answered, by address. */
  readonly reading: Map<string, Promise<unknown>>;
}

type Reply = readonly [status: number, mediaType: string, body: string | Buffer];

export async function startConsole(bus: Bus, { port = 0, by }: ConsoleOptions = {}): Promise<RunningConsole> {
  const lifetime = new AbortController();
  const site: Site = {
    // In the path, not in a cookie: a browser would send a cookie to every other port of this host.
    token: randomBytes(16).toString("hex"),
    assets: new Map(assetFolders.flatMap(assetsIn)).set("preact.js", readFileSync(preactPath)),
    reading: new Map(),
    routes: new Map(Object.entries(createRoutes(bus, lifetime.signal, by))),
  };
  const server = createServer((request, response) => void serve(site, request, response));
  await once(server.listen(port, "127.0.0.1"), "listening").catch((error) => {
    throw error.code === "EADDRINUSE" ? new SkaldError("conflict", `port ${port} is taken`) : error;
  });
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/${site.token}/`,
    async stop(): Promise<void> {
      lifetime.abort();
      const closed = once(server.close(), "close");
      server.closeAllConnections();
      await closed;
    },
  };
}

function assetsIn(folder: URL): [name: string, content: Buffer][] {
  const names = readdirSync(folder).filter((name) => extname(name) in mediaTypes);
  return names.map((name) => [name, readFileSync(new URL(name, folder))]);
}

async function serve(site: Site, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const [status, mediaType, body] = await replyTo(site, request).catch((error): Reply => {
    const code = error instanceof SkaldError ? error.code : undefined;
    return [
      code ? httpCodes[code] : 500,
      "application/json",
      JSON.stringify({ error: { code, message: messageOf(error) } }),
    ];
  });
  const location = status === 307 && { Location: `/${site.token}/` };
  response.writeHead(status, { ...safeguards, ...location, "Content-Type": `${mediaType}; charset=utf-8` }).end(body);
}

async function replyTo({ token, assets, routes, reading }: Site, request: IncomingMessage): Promise<Reply> {
  const { host = "", origin = `http://${host}` } = request.headers;
  // Any port, so that a tunnel works. Another name could be one that an attacker has pointed at this machine.
  if (!/^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/i.test(host) || origin !== `http://${host}`) {
    return [403, "text/plain", "The console answers only its own page, at 127.0.0.1 or localhost.\n"];
  }
  const url = new URL(`http://console${request.url}`);
  const [, given = "", name, ...rest] = url.pathname.split("/");
  if (given.length !== token.length || !timingSafeEqual(Buffer.from(given), Buffer.from(token))) {
    return [401, "text/plain", "Open the address that the console printed when it started: it holds the token.\n"];
  }
  if (name === undefined) return [307, "text/plain", ""];
  const route = name === "api" && routes.get(`${request.method} ${rest.join("/")}`);
  if (route) {
    const answer = request.method === "GET" ? read(reading, route, url) : route(await bodyOf(request));
    return [200, "application/json", toJsonText(await answer)];
  }
  const file = name || "index.html";
  const asset = request.method === "GET" && rest.length === 0 && assets.get(file);
  return asset ? [200, mediaTypes[extname(file)] ?? "text/plain", asset] : [404, "text/plain", "Not found.\n"];
}

/** A page that has given up on a slow answer asks again, and then joins the work that is under way. */
function read(reading: Site["reading"], route: Route, { href, searchParams }: URL): Promise<unknown> {
  const answer = reading.get(href) ?? route(Object.fromEntries(searchParams)).finally(() => reading.delete(href));
  reading.set(href, answer);
  return answer;
}

async function bodyOf(request: IncomingMessage): Promise<unknown> {
  if (!(Number(request.headers["content-length"]) <= maxBodyBytes)) {
    throw new SkaldError("tooLarge", "a request must state its length, which may be 1 MiB");
  }
  return json(request).catch(() => Promise.reject(new SkaldError("invalid", "the body is not valid JSON")));
}
