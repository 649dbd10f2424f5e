import { fork } from "node:child_process";
import { join } from "node:path";
import type { PlayedShare, Worker } from "../../testing/crew.js";

/** Starts a process that loads the module for itself, and plays the schedules of one of its checks. */
export function startWorker(module: string, name: string): Worker {
  // What goes wrong there is done again in this process, which tells of it.
  const child = fork(join(import.meta.dirname, "worker-main.js"), [module, name], { stdio: "ignore" });
  const gone = new Promise<void>((resolve) => child.once("exit", () => resolve()).on("error", () => resolve()));
  let waiting: { resolve(message: unknown): void; reject(error: Error): void } | undefined;
  child.on("message", (message) => waiting?.resolve(message));
  void gone.then(() => waiting?.reject(new Error("a worker of the check has ended")));
  const answer = (): Promise<unknown> => new Promise((resolve, reject) => (waiting = { resolve, reject }));
  return {
    ready: answer(),
    async play(schedules, round) {
      if (!child.connected) throw new Error("a worker of the check has ended");
      child.send({ schedules, round });
      return (await answer()) as PlayedShare;
    },
    async stop() {
      if (child.connected) child.disconnect();
      await gone;
    },
  };
}
