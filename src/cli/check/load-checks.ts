import { SkaldError } from "../../core/errors.js";
import { type Check, isCheck } from "../../testing/check.js";
import { importModule } from "../service/load-app.js";

/** A module's checks, each with the expression that names it among the exports. */
export async function loadChecks(module: string): Promise<Map<Check, string>> {
  const exports = module === "bookstore" ? await import("../../bookstore/check.js") : await importModule(module);
  const named = Object.entries(exports).flatMap(([name, value]): [string, unknown][] =>
    Array.isArray(value) ? value.map((item, index) => [`${name}[${index}]`, item]) : [[name, value]],
  );
  // What is exported twice is checked once.
  const checks = new Map(named.flatMap(([name, value]) => (isCheck(value) ? [[value, name] as const] : [])));
  if (checks.size > 0) return checks;
  throw new SkaldError("invalid", `${module} exports no check: make one with defineCheck from skald-sagas/testing`);
}
