import { mkdirSync, writeFileSync } from "node:fs";
import { Session } from "node:inspector/promises";
import { dirname } from "node:path";
import { ask } from "./control.js";

/** In the child: the functions to `offer`. It profiles only while asked to, so that start-up and warm-up stay out. */
export function profiling() {
  const session = new Session();
  return {
    async startProfile() {
      session.connect();
      await session.post("Profiler.enable");
      return session.post("Profiler.start");
    },
    stopProfile: async () => (await session.post("Profiler.stop")).profile,
  };
}

/** In the parent: writes the profile of a child that offers those functions. */
export function profilerOf(child, path) {
  return {
    start: () => ask(child, "startProfile"),
    async stop() {
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, JSON.stringify(await ask(child, "stopProfile")));
    },
  };
}
