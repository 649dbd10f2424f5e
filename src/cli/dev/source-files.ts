import { existsSync } from "node:fs";
import { Session } from "node:inspector";
import { createRequire } from "node:module";
import { isAbsolute, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { compiledFiles } from "../service/typescript-loader.js";

const ownFolder = fileURLToPath(new URL("../..", import.meta.url));

/** The user's files that this process has loaded, or has failed to compile. */
export function sourceFiles(): string[] {
  // Only the inspector knows the modules that Node has imported by itself, and only the cache knows JSON files.
  const scripts: string[] = [];
  const session = new Session();
  session.connect();
  session.on("Debugger.scriptParsed", ({ params: { url } }) => {
    scripts.push(url.startsWith("file:") ? fileURLToPath(url) : url);
  });
  session.post("Debugger.enable");
  session.disconnect();
  const all = new Set([...scripts, ...Object.keys(createRequire(import.meta.url).cache), ...compiledFiles]);
  const isUsers = (path: string): boolean => !path.includes(`${sep}node_modules${sep}`) && !path.startsWith(ownFolder);
  return [...all].filter((path) => isAbsolute(path) && isUsers(path) && existsSync(path));
}
