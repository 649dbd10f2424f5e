import { mayCancel } from "../core/interventions.js";
import type { Check, World } from "./check.js";
import type { Coverage } from "./coverage.js";
import type { FaultKind, Faults } from "./faults.js";
import type { Player } from "./player.js";
import type { Story } from "./story.js";

export type Action = () => Promise<unknown>;

/** Something that a fault keeps back until its worst moment, or until nothing else is left to happen. */
export interface Held {
  readonly isDue: () => boolean;
  readonly release: Action;
  /** A frozen handler: it wakes before the clock jumps far, since no provider could defend against the alternative. */
  readonly frozen?: boolean;
}

/** What the parts of one schedule share: the world, the messages on their way, and the faults. */
export class Stage {
  readonly players: Player[] = [];
  /** In the order that they arrive. */
  readonly queue: Action[] = [];
  readonly held: Held[] = [];

  constructor(
    readonly check: Check,
    readonly world: World,
    readonly story: Story,
    readonly faults: Faults,
    readonly coverage: Coverage,
  ) {}

  tell(player: Player, words: string | (() => string)): void {
    this.story.tell(player.saga.state.id, words);
  }

  tellFault(player: Player, words: string): void {
    this.tell(player, `FAULT: ${words}`);
  }

  /** Comes to the moment before something happens to a saga, when a cancel or a crash may strike. Returns its name. */
  async approach(player: Player, what: string): Promise<string> {
    const place = this.faults.visit(player.prefix + what);
    const { state } = player.saga;
    if (!state.committed && !state.end && mayCancel(state) && this.faults.choose(place, ["cancel"])) {
      this.tellFault(player, `a cancel comes just before ${what}`);
      await player.saga.feed({ type: "cancel" });
    }
    if (this.faults.choose(place, ["crashEngine"])) {
      this.tellFault(player, `the engine crashes just before ${what}, and restarts`);
      for (const { saga } of this.players) saga.restart();
    }
    return place;
  }

  /** Picks a message's fault. If that is to be overtaken, the message is put behind the others. */
  faultOf(player: Player, place: string, kinds: readonly FaultKind[], again: Action): FaultKind | undefined {
    const fault = this.faults.choose(place, this.queue.length > 0 ? ["reorder", ...kinds] : kinds);
    if (fault !== "reorder") return fault;
    this.tellFault(player, `other messages overtake ${place.slice(player.prefix.length)}`);
    this.queue.push(again);
    return fault;
  }
}
