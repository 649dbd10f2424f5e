// Makes a fresh clone ready for `npm start` or `npm test`. It runs before anything is installed, so it imports only Node.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));

function run(command, cwd) {
  const { status } = spawnSync(command, { cwd, shell: true, stdio: "inherit" });
  if (status === 0) return;
  console.error(`Set-up failed at: ${command}`);
  process.exit(status ?? 1);
}

function isInstalled() {
  return Object.entries(readJson("package-lock.json").packages).every(([path, { version, optional }]) => {
    const manifest = `${path}/package.json`;
    return path === "" || optional || (existsSync(manifest) && readJson(manifest).version === version);
  });
}

const [major, minor] = process.versions.node.split(".").map(Number);
// Node 21, 22.0 and 22.1 lack zlib.crc32.
if (!(major > 22 || (major === 22 && minor >= 2) || (major === 20 && minor >= 19))) {
  console.error(`Skald needs Node 20.19 or a later 20, or 22.2 or later, and this is ${process.version}.`);
  process.exit(1);
}

if (!isInstalled()) {
  console.error("Installing packages...");
  // Everything that Skald runs on comes prebuilt.
  run("npm ci --include=dev --ignore-scripts");
}

if (process.argv[2] === "test") {
  // Only tests use this driver, and it may have to be compiled. The tests' own set-up builds the project.
  if (spawnSync(process.execPath, ["-e", 'require("better-sqlite3")(":memory:")']).status !== 0) {
    console.error("Preparing better-sqlite3, which can take a few minutes...");
    run("npm run install", "node_modules/better-sqlite3");
  }
} else {
  run("npm run --silent build");
}
