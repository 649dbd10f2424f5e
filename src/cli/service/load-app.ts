import { existsSync, mkdirSync } from "node:fs";
import { resolve } from "node:path";
import { type AppContext, type OpenApp, openApp } from "../../app.js";
import { messageOf, SkaldError } from "../../core/errors.js";

/** The exports of a TypeScript or JavaScript module, given by its path, or of the built-in `bookstore`. */
export async function importModule(module: string): Promise<Record<string, unknown>> {
  if (module === "bookstore") return import("../../bookstore/index.js");
  const path = resolve(module);
  if (!existsSync(path))
    throw new SkaldError("notFound", `there is no file ${path}: give a module's path, or bookstore`);
  const { importSource } = await import("./typescript-loader.js");
  try {
    // Copied, because jiti makes up a default export for a module that has none.
    return { ...(await importSource(path)) };
  } catch (error) {
    throw blame(`cannot load ${module}`, error);
  }
}

export async function loadApp(module: string, context: AppContext): Promise<OpenApp> {
  const exports = await importModule(module);
  if (typeof exports.default === "function" && context.role !== "engine")
    mkdirSync(context.dataDir, { recursive: true });
  return openApp(exports, module, context).catch((error) => {
    throw error instanceof SkaldError ? error : blame(`cannot open ${module}`, error);
  });
}

/** An error in the user's own code, with the place in that code. */
function blame(what: string, error: unknown): SkaldError {
  const ours = [new URL("../..", import.meta.url).href, "node_modules", "node:"];
  const frames =
    error instanceof Error ? (error.stack?.match(/(?<=^\s+at (.*\()?)[^(\n]+:\d+(?=:\d+\)?$)/gm) ?? []) : [];
  const place = frames.find((frame) => !ours.some((part) => frame.includes(part)));
  const blamed = new SkaldError("invalid", `${what}: ${messageOf(error)}${place ? ` (at ${place})` : ""}`);
  return Object.assign(blamed, { cause: error });
}
