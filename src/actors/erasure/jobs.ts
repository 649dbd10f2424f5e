import { setTimeout as sleep } from "node:timers/promises";
import { type EraseRequest, type Pending, pendingAfterMs } from "../../transport/erase-request.js";

const keepResultMs = 60_000;

/** Work that outlasts a request. A repeat of the request joins it, so that no caller waits long on an engine that has died. */
export class Jobs<Result> {
  readonly #jobs = new Map<string, Promise<Result>>();

  async answer({ erase, requestId }: EraseRequest, work: () => Promise<Result>): Promise<Result | Pending> {
    const key = JSON.stringify([requestId, erase.saga, erase.id, erase.ref]);
    let job = this.#jobs.get(key);
    if (!job) {
      job = work();
      this.#jobs.set(key, job);
      const forget = (): void => void (this.#jobs.get(key) === job && this.#jobs.delete(key));
      void job.catch(() => {}).then(() => setTimeout(forget, keepResultMs).unref());
    }
    try {
      return await Promise.race([job, sleep(pendingAfterMs, { pending: true } as const, { ref: false })]);
    } catch (error) {
      // Its caller has heard of the failure, and the next repeat tries again.
      if (this.#jobs.get(key) === job) this.#jobs.delete(key);
      throw error;
    }
  }
}
