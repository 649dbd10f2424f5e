import { configurePersistence, type Ref, start, stop } from "nact";
import type { JournalEngine } from "../../persistence/nact-engine.js";

/** What nact hands a plugin. Its typings leave this out. */
interface Internals {
  find(actor: Ref<unknown>): { createContext(): object };
}

/** One partition's nact system. */
export class ActorSystem {
  readonly root: Ref<never>;
  #internals!: Internals;

  constructor(journals: JournalEngine) {
    this.root = start(configurePersistence(journals as never), (system) => {
      this.#internals = system as Internals;
    });
  }

  /**
   * nact builds an actor's context anew for each message, at a tenth of the engine's time. All that can differ between
   * them is the sender and the children, so an actor that uses neither can keep its first.
   */
  keepContext(actor: Ref<unknown>): void {
    const instance = this.#internals.find(actor);
    const context = instance.createContext();
    instance.createContext = () => context;
  }

  stop(): void {
    stop(this.root);
  }
}
