// All that relies on more of nact than its typings promise. package.json pins nact's version for this file's sake.
import { configurePersistence, type Ref, spawnPersistent, start, stop } from "nact";
import type { JournalEngine, Recorded } from "../../persistence/nact-engine.js";

/** What nact hands a plugin. */
interface Internals {
  find(actor: Ref<unknown>): { createContext(): object };
}

export interface PersistentContext {
  /** Resolves once the decision is durable. */
  persist(decision: Recorded): Promise<void>;
}

export interface PersistentBehaviour<State, Message> {
  readonly initialState: State;
  replay(state: State, decision: Pick<Recorded, "events">): State;
  handle(state: State, message: Message, context: PersistentContext): Promise<State>;
  /** The actor has thrown, and is being stopped. */
  crashed(error: unknown): void;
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

  /** An actor that replays the journal under `key` before it takes its first message. */
  spawnPersistent<State, Message>(
    parent: Ref<unknown>,
    name: string,
    key: string,
    { initialState, replay, handle, crashed }: PersistentBehaviour<State, Message>,
  ): Ref<Message> {
    const behave = (state: State, message: unknown, context: PersistentContext & { recovering?: true }) =>
      context.recovering ? replay(state, message as Recorded) : handle(state, message as Message, context);
    const actor: Ref<Message> = spawnPersistent(parent, behave as never, key, name, {
      initialState: initialState as never,
      onCrash: (_message, error, context) => {
        crashed(error);
        return context.stop;
      },
    });
    this.keepContext(actor);
    return actor;
  }

  /**
   * nact builds an actor's context anew for each message, with a copy of its map of children, at a tenth of the engine's
   * time. All that can differ is the sender and those children, so an actor that uses neither can keep its first.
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
