import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { userInfo } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import envPaths from "env-paths";
import { messageOf, SkaldError } from "../core/errors.js";
import { faultOfVersion } from "../transport/server-version.js";

const run = promisify(execFile);

const release = { version: "v2.15.1", url: "https://github.com/nats-io/nats-server/releases/download" };
/** The first Debian whose package is new enough. Its binary also runs on Debian 12. */
const debianSuite = "forky";
const goArchitectures: Record<string, string> = { x64: "amd64", ia32: "386", arm: "arm7", ppc64: "ppc64le" };
const fetchTimeoutMs = 600_000;
const executable = process.platform === "win32" ? "nats-server.exe" : "nats-server";

/** Puts a nats-server somewhere in an empty folder, and returns its path. */
export type Source = (folder: string) => Promise<string>;

export interface FindOptions {
  /** Told why a server on PATH was passed over, and that a download begins. */
  readonly notify?: (message: string) => void;
  readonly cacheDir?: string;
  readonly source?: Source;
}

/** The path of a nats-server that is new enough: NATS_SERVER, the one on PATH, or one that is fetched into a cache. */
export async function findNatsServer(options: FindOptions = {}): Promise<string> {
  const { notify = () => {}, cacheDir = envPaths("skald", { suffix: "" }).cache, source = defaultSource } = options;
  if (process.env.NATS_SERVER) return checked(process.env.NATS_SERVER, `NATS_SERVER (${process.env.NATS_SERVER})`);
  try {
    return await checked(executable, "the nats-server on PATH");
  } catch (error) {
    if ((error as SkaldError).code !== "notFound") notify(`${messageOf(error)}; using another`);
  }
  const cached = join(cacheDir, executable);
  if (await checked(cached, cached).catch(() => false)) return cached;

  notify(`fetching nats-server into ${cacheDir}`);
  await mkdir(cacheDir, { recursive: true });
  // Each process works in a folder of its own and ends with a rename, so none can see half a file.
  const folder = await mkdtemp(join(cacheDir, "fetch-"));
  try {
    await rename(await checked(await source(folder), "the fetched nats-server"), cached);
    return cached;
  } catch (error) {
    const advice = `install nats-server ${release.version.slice(1)}, and put it on PATH or name it in NATS_SERVER`;
    throw new SkaldError("unavailable", `cannot fetch nats-server: ${messageOf(error).trim()}; ${advice}`);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

async function checked(path: string, label: string): Promise<string> {
  const { stdout } = await run(path, ["--version"]).catch((error: NodeJS.ErrnoException) => {
    // A search of PATH ends in EACCES if any of its folders is closed to this user.
    const absent = error.code === "ENOENT" || error.code === "EACCES";
    throw new SkaldError(absent ? "notFound" : "invalid", `cannot run ${label}: ${messageOf(error)}`);
  });
  const version = /^nats-server: v(\d+\.\d+\.\d+\S*)/.exec(stdout)?.[1];
  if (!version) throw new SkaldError("invalid", `${label} does not say that it is a nats-server`);
  const fault = faultOfVersion(version);
  if (fault) throw new SkaldError("invalid", `${label} is version ${version}, which is too old: ${fault}`);
  return path;
}

function defaultSource(folder: string): Promise<string> {
  return process.platform === "linux" && existsSync("/etc/debian_version")
    ? readFile("/etc/os-release", "utf8").then((os) => (/^ID=debian$/m.test(os) ? fromDebian : fromRelease)(folder))
    : fromRelease(folder);
}

/** apt checks the archive's signature. Its state is private to the folder, so it needs no root and installs nothing. */
async function fromDebian(folder: string): Promise<string> {
  const format = "$(REPO_URI) $(RELEASE) $(COMPONENT)";
  const { stdout } = await run("apt-get", ["indextargets", "--no-release-info", "--format", format]);
  const codename = /^VERSION_CODENAME=(\w+)/m.exec(await readFile("/etc/os-release", "utf8"))?.[1];
  const mirror = new RegExp(`^(\\S+) (${codename}|(old)?stable|testing|unstable|sid) main$`, "m").exec(stdout)?.[1];
  if (!mirror) throw new Error("apt has no Debian mirror configured");
  await mkdir(join(folder, "lists", "partial"), { recursive: true });
  const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
  await writeFile(join(folder, "sources.list"), `deb [signed-by=${keyring}] ${mirror} ${debianSuite} main\n`);
  const settings = [
    `Dir::Etc::SourceList=${folder}/sources.list`,
    "Dir::Etc::SourceParts=/dev/null",
    `Dir::State::Lists=${folder}/lists`,
    "Dir::State::Status=/dev/null",
    `Dir::Cache=${folder}`,
    "Acquire::Languages=none",
    `APT::Sandbox::User=${userInfo().username}`,
  ].flatMap((setting) => ["-o", setting]);
  for (const command of [
    ["update", "--error-on=any"],
    ["download", "nats-server"],
  ]) {
    await run("apt-get", ["-qq", ...settings, ...command], { cwd: folder, timeout: fetchTimeoutMs }).catch((error) => {
      throw new Error(error.stderr || messageOf(error));
    });
  }
  const archives = (await readdir(folder)).filter((name) => name.endsWith(".deb"));
  await run("dpkg", ["-x", ...archives, "root"], { cwd: folder });
  return join(folder, "root", "usr", "sbin", executable);
}

/** The name of the makers' archive for this machine. */
export function releaseArchive(): { name: string; extension: string } {
  const windows = process.platform === "win32";
  const arch = goArchitectures[process.arch] ?? process.arch;
  const name = `nats-server-${release.version}-${windows ? "windows" : process.platform}-${arch}`;
  return { name, extension: windows ? ".zip" : ".tar.gz" };
}

/** The makers' own build, checked against the checksums that they publish beside it. */
export async function fromRelease(folder: string, url: string = release.url): Promise<string> {
  const download = async (file: string): Promise<Buffer> => {
    const address = `${url}/${release.version}/${file}`;
    const response = await fetch(address, { signal: AbortSignal.timeout(fetchTimeoutMs) }).catch((error: Error) => {
      throw new Error(`${address}: ${messageOf(error.cause ?? error)}`);
    });
    if (!response.ok) throw new Error(`${address} answered ${response.status}`);
    return Buffer.from(await response.arrayBuffer());
  };
  const { name, extension } = releaseArchive();
  const file = name + extension;
  const sums = (await download("SHA256SUMS")).toString().split("\n");
  const archive = await download(file);
  const line = `${createHash("sha256").update(archive).digest("hex")}  ${file}`;
  if (!sums.includes(line)) throw new Error(`${file} does not match its published checksum`);
  await writeFile(join(folder, file), archive);
  // Windows' own tar reads zip files. The first on PATH may be Git's, which is GNU's and does not.
  const tar = extension === ".zip" ? join(process.env.SystemRoot ?? "C:\\Windows", "System32", "tar.exe") : "tar";
  await run(tar, ["-xf", file], { cwd: folder });
  return join(folder, name, executable);
}
