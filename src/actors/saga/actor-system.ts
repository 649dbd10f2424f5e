// All that relies on more of nact than its typings promise. package.json pins nact's version for this file's sake.
import { configurePersistence, type Ref, spawnPersistent, start, stop } from "nact";
import type { JournalEngine, Recorded } from "../../persistence/nact-engine.js";

/** What nact hands a plugin. */
interface Internals {
  find(actor: Ref<unknown>): Instance;
}

/** nact's own object for an actor. */
interface Instance {
  state: unknown;
  busy: boolean;
  readonly stopped: boolean;
  f(state: unknown, message: unknown, context: object): Promise<unknown>;
  persist(decision: Recorded): Promise<void>;
  createContext(): object;
  createContextWithMailbox(): object;
  handleMessage(message: unknown): void;
  handleFault(message: unknown, sender: undefined, error: unknown): void;
  processNext(): void;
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
    const instance = this.#internals.find(actor);
    const context: PersistentContext = { persist: instance.persist.bind(instance) };
    instance.createContext = () => context;
    instance.createContextWithMailbox = instance.createContext;
    instance.handleMessage = handleAtOnce;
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

/**
 * nact gives each message a turn of the event loop to itself. A saga's behaviour only hands its decision to the
 * watchdog, which takes all of a turn's decisions together, so here that turn would be pure cost and delay.
 */
function handleAtOnce(this: Instance, message: unknown): void {
  this.busy = true;
  this.f(this.state, message, this.createContext()).then(
    (state) => {
      // A stopped actor is mostly in the old generation, and would drag its last state there too.
      this.state = this.stopped ? undefined : state;
      this.processNext();
    },
    (error) => this.handleFault(message, undefined, error),
  );
}
