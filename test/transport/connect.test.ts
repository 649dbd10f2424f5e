import { once } from "node:events";
import { copyFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { pino } from "pino";
import { afterEach, describe, expect, test, vi } from "vitest";
import { connect } from "../../src/transport/connect.js";
import { certificate, hasOpenssl, nkeyUser, operatorUser, secretFile } from "../support/credentials.js";
import { cleanUp, startBroker, until } from "../support/index.js";

afterEach(() => vi.unstubAllEnvs());

function capturingLogger() {
  const lines = [];
  return { lines, logger: pino({ level: "trace" }, { write: (line) => lines.push(line) }) };
}

async function expectAdmitted(options, variables = {}) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  const bus = await connect(options);
  vi.unstubAllEnvs();
  cleanUp(() => bus.close());
  bus.subscribe("echo", (message) => bus.respond(message, message.data));
  expect((await bus.request("echo", Buffer.from("hi"), 60_000)).string()).toBe("hi");
}

/** Waiting cannot mend these, so they fail even with `wait`. */
async function expectRefused(options, cause, secret = "s3cret") {
  const { lines, logger } = capturingLogger();
  const error = await connect({ ...options, logger, wait: true, signal: AbortSignal.timeout(20_000) }).catch((e) => e);
  expect([error.code, error.message]).toEqual(["invalid", expect.stringMatching(cause)]);
  expect(inspect(error) + lines.join("")).not.toContain(secret);
}

const saved = (text) => secretFile(`\ufeff${text.replaceAll("\n", "\r\n")}\r\n`);

test("user and password: as options, variables or part of the URL", async () => {
  const password = "s3cret/@,%#";
  const { url: server } = await startBroker({ config: `authorization { user: app, password: "${password}" }` });
  await expectAdmitted({ server, user: "app", password });
  await expectAdmitted({}, { NATS_URL: server, NATS_USER: "app", NATS_PASSWORD: password });
  await expectAdmitted({ server, user: "app" }, { NATS_PASSWORD: password });
  await expectAdmitted({ server: server.replace("//", `//app:${encodeURIComponent(password)}@`) });
  await expectRefused({ server }, /Authorization Violation/);
  await expectRefused({ server, user: "app", password: "s3cret" }, /Authorization Violation/);
  await expectRefused({ server: server.replace("//", "//app:s3cret@") }, /Authorization Violation/);
});

test("a token: as an option, a variable, a lone user or part of the URL", async () => {
  const token = "s3cret-token";
  const { url: server } = await startBroker({ config: `authorization { token: "${token}" }` });
  await expectAdmitted({ server }, { NATS_TOKEN: token });
  await expectAdmitted({ server, token }, { NATS_USER: "other", NATS_PASSWORD: "other" });
  await expectAdmitted({ server, user: token }, { NATS_TOKEN: "other" });
  await expectAdmitted({ server: server.replace("//", `//${token}@`) }, { NATS_TOKEN: "other" });
  await expectRefused({ server, token: "s3cret" }, /Authorization Violation/);
});

test("an NKey seed file, also as Windows saves it", async () => {
  const { seed, config } = nkeyUser();
  const { url: server } = await startBroker({ config });
  await expectAdmitted({ server, nkey: saved(seed) });
  await expectAdmitted({ server }, { NATS_NKEY: secretFile(seed) });
  const other = nkeyUser().seed;
  await expectRefused({ server, nkey: secretFile(other) }, /Authorization Violation/, other);
  await expectRefused({ server, nkey: secretFile("s3cret") }, /NKey.* not valid/);
  await expectRefused({ server, nkey: seed }, /cannot read the NKey.*ENOENT/, seed);
});

test("a credentials file, also as Windows saves it", async () => {
  const { config, creds } = operatorUser();
  const { url: server } = await startBroker({ config });
  await expectAdmitted({ server, creds: saved(creds) });
  await expectAdmitted({ server }, { NATS_CREDS: secretFile(creds.trim()) });
  const other = operatorUser();
  await expectRefused({ server, creds: secretFile(other.creds) }, /Authorization Violation/, other.seed);
  await expectRefused({ server, creds: secretFile("s3cret") }, /credentials file.* not valid/);
  await expectRefused({ server, creds: other.creds }, /cannot read the credentials file/, other.seed);
});

test.each(["app:s3cret%@", "127.0.0.1:1/s3cret@", "127.0.0.1:1#s3cret@", "app:s3cret,x@", "127.0.0.1:1,s3cret@"])(
  "a URL whose login %s needs escaping is refused without being repeated",
  async (login) => {
    const { url } = await startBroker();
    await expectRefused({ server: url.replace("//", `//${login.replace(":1", `:${new URL(url).port}`)}`) }, /percent/);
  },
);

test("waiting for a server, losing it and being refused by it log no password", async () => {
  const login = (password) => ({ config: `authorization { user: app, password: ${password} }` });
  const broker = await startBroker(login("s3cret"));
  await broker.kill();
  const { lines, logger } = capturingLogger();
  const logged = (text) => until(text, () => lines.some((line) => line.includes(text)));
  const connecting = connect({ server: broker.url.replace("//", "//app:s3cret@"), wait: true, logger });
  await logged("waiting for it");
  await broker.restart();
  const bus = await connecting;
  cleanUp(() => bus.close());
  await broker.restart(login("changed"));
  await until("three refusals", () => broker.child.stderr.split("authentication error").length > 3);
  await broker.restart(login("s3cret"));
  await logged("is back");
  expect(lines.join("")).not.toContain("s3cret");
});

test.each([
  ["nkey", () => Object.values(nkeyUser()).reverse()],
  ["creds", () => Object.values(operatorUser())],
])("a rotated %s file is read at the next connect, also if it was missing for a while", async (option, newUser) => {
  const [[config, secret], [nextConfig, nextSecret]] = [newUser(), newUser()];
  const broker = await startBroker({ config });
  const file = secretFile(secret);
  const { lines, logger } = capturingLogger();
  const bus = await connect({ server: broker.url, [option]: file, logger });
  cleanUp(() => bus.close());
  rmSync(file);
  await broker.restart({ config: nextConfig });
  await until("a refusal", () => broker.child.stderr.includes("authentication error"));
  writeFileSync(file, nextSecret);
  await until("the connection", () => lines.some((line) => line.includes("is back")));
});

describe.skipIf(!hasOpenssl)("TLS (needs openssl)", () => {
  const tls = ({ cert, key }, more = "") => `tls { cert_file: '${cert}', key_file: '${key}', timeout: 60, ${more} }`;

  test("the server's certificate is checked against the authority and the address", async () => {
    const own = certificate();
    const broker = await startBroker({ config: tls(own) });
    const server = broker.url;
    await expectAdmitted({ server, tlsCa: own.cert });
    await expectAdmitted({ server: server.replace("nats:", "tls:") }, { NATS_CA: own.cert });
    await expectRefused({ server }, /self.signed certificate/);
    await expectRefused({ server, tlsCa: certificate().cert }, /self.signed certificate/);
    const misnamed = certificate("DNS:localhost");
    await broker.restart({ config: tls(misnamed) });
    await expectRefused({ server, tlsCa: misnamed.cert }, /does not match/);
  });

  test("a client certificate", async () => {
    const [own, client] = [certificate(), certificate()];
    const { url: server } = await startBroker({ config: tls(own, `verify: true, ca_file: '${client.cert}'`) });
    await expectAdmitted({ server, tlsCa: own.cert, tlsCert: client.cert, tlsKey: client.key });
    await expectAdmitted({ server }, { NATS_CA: own.cert, NATS_CERT: client.cert, NATS_KEY: client.key });
    await expect(connect({ server, tlsCa: own.cert })).rejects.toThrow(/certificate/);
    await expectRefused({ server, tlsCa: own.cert, tlsCert: client.cert, tlsKey: secretFile("s3cret") }, /key/);
  });

  test("rotated certificates are read at the next connect", async () => {
    const [own, client, nextOwn, nextClient] = [certificate(), certificate(), certificate(), certificate()];
    const broker = await startBroker({ config: tls(own, `verify: true, ca_file: '${client.cert}'`) });
    const { lines, logger } = capturingLogger();
    const bus = await connect({
      server: broker.url,
      tlsCa: own.cert,
      tlsCert: client.cert,
      tlsKey: client.key,
      logger,
    });
    cleanUp(() => bus.close());
    await broker.restart({ config: tls(nextOwn, `verify: true, ca_file: '${nextClient.cert}'`) });
    await until("a refusal", () => broker.child.stderr.includes("TLS handshake error"));
    rmSync(client.key);
    copyFileSync(nextOwn.cert, own.cert);
    // Long enough for an attempt to find the key missing.
    await sleep(600);
    for (const part of ["cert", "key"]) copyFileSync(nextClient[part], client[part]);
    await until("the connection", () => lines.some((line) => line.includes("is back")));
  });

  test("a server that wants the handshake first", async () => {
    const own = certificate();
    const { url: server } = await startBroker({ config: tls(own, "handshake_first: true") });
    await expectAdmitted({ server, tlsCa: own.cert, tlsFirst: true });
    await expectAdmitted({ server }, { NATS_CA: own.cert, NATS_TLSFIRST: "true" });
    await expectRefused({ server, tlsCa: certificate().cert, tlsFirst: true }, /self.signed certificate/);
    await expect(connect({ server, tlsCa: own.cert })).rejects.toThrow("--tlsfirst");
  });

  test("a proxy that hangs up in the handshake, as it does until its server is up, is no refusal", async () => {
    const proxy = createServer((socket) => socket.resume().end());
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    cleanUp(() => proxy.close());
    const server = `tls://127.0.0.1:${proxy.address().port}`;
    await expect(connect({ server, tlsFirst: true })).rejects.toMatchObject({ code: "unavailable" });
  });

  test("asking for TLS never falls back on plain text", async () => {
    const { url } = await startBroker();
    await expectRefused({ server: url.replace("nats:", "tls:"), token: "s3cret" }, /tls/i);
  });
});
