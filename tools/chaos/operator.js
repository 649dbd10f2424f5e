// The person on call. When Skald reports a loss, it does what docs/loss.md says, and notes what was reported.
import { setTimeout as sleep } from "node:timers/promises";
import { listEventLetters } from "../../dist/operator/events.js";
import { findEngines } from "../../dist/operator/processes.js";
import { partitions } from "./audit.js";
import { LostPages } from "./lost-pages.js";

/** A hold that a replica's return can lift gets this long to lift by itself. */
const patienceMs = 15_000;
/** With no restore to date it, a loss is taken to reach this far back before its storm. */
const unknownReachMs = 30_000;
const reason = "chaos";

export class Operator {
  /** Each `{ partition, message, from, to }`: what was acknowledged between those times may be gone. */
  losses = [];
  lostEventLetters = [];
  /** There is no backup that has them, so the operator waits, and their ids stay refused. */
  lostPages;
  /** When the present hold, or the last one, was first seen. */
  heldAt = 0;
  /** Set by whoever causes the faults. Nothing is released while a storm lasts. */
  storm = { over: true, beganAt: Date.now() };
  #bus;
  #fleet;
  #say;
  #heldSince;
  #servedAfter;
  #stopped = false;
  #done;

  constructor(bus, fleet, say) {
    this.#bus = bus;
    this.#fleet = fleet;
    this.#say = say;
    this.lostPages = new LostPages(bus);
    this.#done = this.#keepAttending();
  }

  /** Whether every partition has been seen served since the last storm. */
  get idle() {
    return this.storm.over && this.#servedAfter === this.storm;
  }

  stop() {
    this.#stopped = true;
    return this.#done;
  }

  async #keepAttending() {
    for (; !this.#stopped; await sleep(this.idle ? 1000 : 300)) {
      if (!this.storm.over) continue;
      await this.#releaseHeld().catch((error) => this.#say(`the operator tries again: ${error.message}`));
      await this.#closeLostEvents().catch(() => {});
    }
  }

  async #releaseHeld() {
    const { storm } = this;
    const engines = await findEngines(this.#bus);
    // A partition that has only lost a page in its middle is served.
    const troubles = engines
      .flatMap((engine) => engine.troubles)
      .filter(({ message, held }) => !this.lostPages.note(message) || held);
    const served = new Set(engines.flatMap((engine) => engine.partitions).map(({ partition }) => partition));
    this.#servedAfter = served.size === partitions && troubles.length === 0 ? storm : undefined;
    const held = troubles.filter((trouble) => trouble.held);
    this.#heldSince = held.length > 0 ? (this.#heldSince ?? Date.now()) : undefined;
    this.heldAt = this.#heldSince ?? this.heldAt;
    // One audit serves for all, so it waits a while for those that have not found out yet.
    const allKnow =
      this.#fleet.backupAt >= storm.beganAt &&
      held.length + served.size >= partitions &&
      held.length === troubles.length;
    if (held.length === 0 || (!allKnow && Date.now() - this.#heldSince < patienceMs)) return;
    const { stdout, stderr } = await this.#fleet.cli("release", "--all", "--yes", "--json", "--reason", reason);
    if (!stdout.trim()) throw new Error(stderr.trim().split("\n").at(-1));
    for (const { partition, stuck } of JSON.parse(stdout)) {
      const { backupAt } = this.#fleet;
      const afterRestore =
        backupAt > 0 && !this.losses.some((loss) => loss.partition === partition && loss.to > backupAt);
      const from = afterRestore ? backupAt : storm.beganAt - unknownReachMs;
      const message = held.find((trouble) => trouble.partition === partition)?.message ?? "held during the audit";
      this.losses.push({ partition, message, from, to: Date.now(), afterRestore });
      this.#say(`released partition ${partition}, with ${stuck} sagas lost: ${message}`);
    }
    this.#heldSince = undefined;
  }

  async #closeLostEvents() {
    for (const { letter } of await listEventLetters(this.#bus)) {
      if (letter.cause !== "lost") continue;
      const { participant, letterId, message } = letter;
      const { code } = await this.#fleet.cli(
        "retry",
        "--events",
        "--discard",
        participant,
        letterId,
        "--reason",
        reason,
      );
      if (code !== 0) continue;
      this.lostEventLetters.push(letter);
      this.#say(`closed a letter of ${participant}: ${message}`);
    }
  }
}
