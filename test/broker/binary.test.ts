import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { basename, join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { findNatsServer, fromRelease, releaseArchive } from "../../src/broker/binary.js";
import { cleanUp, tempDir } from "../support/index.js";

const systemPath = process.env.PATH;

/** Only `--version` is asked of these. */
function serverOfVersion(version, folder = tempDir()) {
  mkdirSync(folder, { recursive: true });
  const path = join(folder, "nats-server");
  writeFileSync(path, `#!/bin/sh\necho "nats-server: v${version}"\n`, { mode: 0o755 });
  return path;
}

const putOnPath = (version) => vi.stubEnv("PATH", `${join(serverOfVersion(version), "..")}:${systemPath}`);

/** A release page on loopback. */
async function releases(change = (files) => files) {
  const { name, extension } = releaseArchive();
  const folder = tempDir();
  serverOfVersion("2.15.1", join(folder, name));
  const archive = execFileSync("tar", ["-czf", "-", name], { cwd: folder });
  const sum = createHash("sha256").update(archive).digest("hex");
  const files = change({
    [name + extension]: archive,
    SHA256SUMS: `${"0".repeat(64)}  another.zip\n${sum}  ${name}${extension}\n`,
  });
  const requests = [];
  const server = createServer((request, response) => {
    requests.push(request.url);
    const body = files[basename(request.url)];
    response.writeHead(body ? 200 : 404).end(body);
  }).listen(0, "127.0.0.1");
  cleanUp(() => server.close());
  await once(server, "listening");
  const source = (target) => fromRelease(target, `http://127.0.0.1:${server.address().port}`);
  const notes = [];
  return { requests, notes, source, cacheDir: join(tempDir(), "cache"), notify: (note) => notes.push(note) };
}

beforeEach(() => {
  vi.stubEnv("NATS_SERVER", undefined);
  putOnPath("2.9.10");
});
afterEach(() => vi.unstubAllEnvs());

test("NATS_SERVER comes first, then PATH, and neither fetches anything", async () => {
  const options = await releases();
  putOnPath("2.11.12");
  expect(await findNatsServer(options)).toBe("nats-server");
  const named = serverOfVersion("2.15.1-RC.1");
  vi.stubEnv("NATS_SERVER", named);
  expect(await findNatsServer(options)).toBe(named);
  expect(options.requests).toEqual([]);
});

test("a NATS_SERVER that is too old, missing or something else is refused with the reason", async () => {
  const options = await releases();
  for (const [path, reason] of [
    ...["2.10.27", "2.11.11", "2.12.0-RC.1", "2.12.0", "2.12.2", "2.12.3-RC.1"].map((version) => [
      serverOfVersion(version),
      `${version}, which is too old: it can lose acknowledged messages`,
    ]),
    [join(tempDir(), "missing"), /cannot run NATS_SERVER .*missing/],
    [process.execPath, /does not say that it is a nats-server/],
  ]) {
    vi.stubEnv("NATS_SERVER", path);
    await expect(findNatsServer(options)).rejects.toThrow(reason);
  }
});

test("an old one on PATH is passed over with the reason, and the release is fetched once", async () => {
  const options = await releases();
  const path = await findNatsServer(options);
  expect(readFileSync(path, "utf8")).toContain("v2.15.1");
  expect(options.notes[0]).toMatch(/on PATH is version 2\.9\.10, which is too old/);
  expect(await findNatsServer(options)).toBe(path);
  expect(options.requests).toHaveLength(2);
});

test("several fetches at once all end with the whole file, and leave nothing else", async () => {
  const options = await releases();
  const paths = await Promise.all([1, 2, 3, 4].map(() => findNatsServer(options)));
  for (const path of paths) expect(execFileSync(path).toString()).toBe("nats-server: v2.15.1\n");
  expect(readdirSync(options.cacheDir)).toEqual(["nats-server"]);
});

test("a damaged cache is fetched again", async () => {
  const options = await releases();
  writeFileSync(await findNatsServer(options), "");
  expect(readFileSync(await findNatsServer(options), "utf8")).toContain("v2.15.1");
});

test("an older one in the cache is replaced", async () => {
  const options = await releases();
  const cached = serverOfVersion("2.10.27", options.cacheDir);
  expect(await findNatsServer(options)).toBe(cached);
  expect(readFileSync(cached, "utf8")).toContain("v2.15.1");
});

function pretend(field, value) {
  const real = process[field];
  Object.defineProperty(process, field, { value });
  cleanUp(() => Object.defineProperty(process, field, { value: real }));
}

test("POWER goes by the makers' name for it", () => {
  pretend("arch", "ppc64");
  expect(releaseArchive().name).toMatch(/-ppc64le$/);
});

test("on Windows, the zip is unpacked by the system's own tar and not by the one on PATH", async () => {
  const root = tempDir();
  mkdirSync(join(root, "System32"));
  writeFileSync(join(root, "System32", "tar.exe"), '#!/bin/sh\necho "$@" > asked\n', { mode: 0o755 });
  vi.stubEnv("SystemRoot", root);
  pretend("platform", "win32");
  const { source } = await releases();
  await source(root);
  expect(readFileSync(join(root, "asked"), "utf8")).toMatch(/^-xf nats-server-.*-windows-.*\.zip/);
});

const archiveName = Object.values(releaseArchive()).join("");

test.each([
  ["a changed archive", { [archiveName]: "something else" }, /does not match its published checksum/],
  ["an archive with no checksum", { SHA256SUMS: "\n" }, /does not match its published checksum/],
  ["a release with no checksums", { SHA256SUMS: undefined }, /SHA256SUMS answered 404; install nats-server/],
])("%s is refused, and nothing is kept", async (_, changes, reason) => {
  const options = await releases((files) => ({ ...files, ...changes }));
  await expect(findNatsServer(options)).rejects.toThrow(reason);
  expect(readdirSync(options.cacheDir)).toEqual([]);
});
