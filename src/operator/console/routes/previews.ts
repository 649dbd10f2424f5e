import { randomUUID } from "node:crypto";
import { SkaldError } from "../../../core/errors.js";

const maxKept = 8;

/** An action touches what its preview showed, and not what matches by the time that it is confirmed. */
export class Previews<Preview> {
  readonly #kept = new Map<string, Preview>();
  readonly #running = new Map<string, Promise<unknown>>();

  add(preview: Preview): string {
    const id = randomUUID();
    this.#kept.set(id, preview);
    for (const old of [...this.#kept.keys()].slice(0, -maxKept)) this.#kept.delete(old);
    return id;
  }

  get(id: string): Preview {
    const preview = this.#kept.get(id);
    if (!preview) throw new SkaldError("tooLate", "this preview is no longer kept: close it and make a new one");
    return preview;
  }

  /** One at a time for each preview, so a repeat sees all that the first has done. */
  apply<Result>(id: string, act: (preview: Preview) => Promise<Result>): Promise<Result> {
    const preview = this.get(id);
    const run = (): Promise<Result> => act(preview);
    const result = (this.#running.get(id) ?? Promise.resolve()).then(run, run);
    this.#running.set(id, result);
    return result.finally(() => this.#running.get(id) === result && this.#running.delete(id));
  }
}
