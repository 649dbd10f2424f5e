import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import prettyMs from "pretty-ms";
import type { Encoding } from "../../core/contract.js";
import { messageOf, SkaldError } from "../../core/errors.js";
import { fromJsonText, toJsonText } from "../../core/json-form.js";
import type { Payload } from "../../core/payload.js";
import type { CommandMessage, LogPosition, Op, Reply } from "../../core/protocol.js";
import { ParticipantRows, trialSaga } from "../../operator/audit/participant-rows.js";
import { findParticipants } from "../../operator/processes.js";
import type { Bus } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import { NoAnswer } from "../../transport/requester.js";
import { readReply } from "../../transport/wire.js";
import type { StandInEngine } from "./stand-in.js";

export interface Target {
  readonly bus: Bus;
  readonly subject: string;
  readonly encoding: Encoding;
  /** How long one op may go without a reply other than `retry`. */
  readonly timeoutMs: number;
  /** Describes the participant's own data. Replies alone cannot show that a handler ran twice. */
  readonly readState?: () => Promise<string>;
  /** Without it, pruning is not tried. */
  readonly engine?: StandInEngine;
}

/** The participant broke the rule under trial. */
export class Broken extends Error {}

export type Firm = Exclude<Reply, { outcome: "retry" }>;

/** What only the engine knows of a command. */
type Evidence = Pick<CommandMessage, "position" | "ran">;

const retryPauseMs = 100;

/** A conversation about one command key that no saga has used. */
export class Trial {
  readonly id = `verify-${randomBytes(6).toString("hex")}`;
  readonly key = `${this.id}-trial`;
  /** Each op with its reply, in the order of the replies. */
  readonly transcript: string[] = [];
  /** Whether a run may have had an effect that no undo has followed. */
  mayHaveLanded = false;
  readonly #target: Target;
  readonly #input: Payload;
  #attempts = 0;

  /** `{id}` in the sample stands for the trial's id, so that trials do not collide on an order number. */
  constructor(target: Target, sample: Payload) {
    this.#target = target;
    this.#input = fromJsonText(toJsonText(sample).replaceAll("{id}", this.id)) as Payload;
  }

  get engine(): StandInEngine | undefined {
    return this.#target.engine;
  }

  /** Sends an op until it has a reply other than `retry`, as the engine would. */
  async send(op: Op, evidence: Evidence = {}): Promise<Firm> {
    const { timeoutMs } = this.#target;
    const before = this.mayHaveLanded;
    if (op === "run") this.mayHaveLanded = true;
    for (const deadline = performance.now() + timeoutMs; ; ) {
      const reply = await this.#attempt(op, evidence, deadline - performance.now());
      if (reply.outcome !== "retry") {
        this.transcript.push(`${op} → ${describe(reply)}`);
        if (op === "run" && (reply.outcome === "rejected" || reply.outcome === "fenced")) this.mayHaveLanded &&= before;
        else if (op === "undo" && reply.outcome === "done") this.mayHaveLanded = false;
        return reply;
      }
      const pauseMs = Math.max(reply.afterMs ?? 0, retryPauseMs);
      if (performance.now() + pauseMs + retryPauseMs > deadline) {
        throw new Broken(`${op} was answered only with retry for ${prettyMs(timeoutMs)}: ${reply.message}`);
      }
      await sleep(pauseMs);
    }
  }

  async sendOnce(op: Op, evidence: Evidence): Promise<Reply> {
    if (op === "run") this.mayHaveLanded = true;
    const reply = await this.#attempt(op, evidence, this.#target.timeoutMs);
    this.transcript.push(`${op} → ${reply.outcome === "retry" ? "retry" : describe(reply)}`);
    return reply;
  }

  /** Sends an op once, and requires that it is answered `retry`. */
  async refused(op: Op, evidence: Evidence, what: string): Promise<void> {
    const reply = await this.sendOnce(op, evidence);
    if (reply.outcome !== "retry")
      throw new Broken(`${what} was answered ${describe(reply)}, and must be answered retry`);
  }

  /** A position that an engine has sent this command. A made-up one, once stored, would hold the real partitions. */
  async witnessedPosition(): Promise<LogPosition | undefined> {
    const { bus, subject } = this.#target;
    const command = subject.split(".").slice(-2).join(".");
    // Its user may have no right to ask.
    const processes = await findParticipants(bus, [command]).catch(() => []);
    for await (const rows of new ParticipantRows(bus, processes, []).pages(command)) {
      const position = rows.find((row) => row.position && row.position.epoch > 0)?.position;
      if (position) return position;
    }
    return undefined;
  }

  /** Sends ops at the same moment. It waits for all, so that none is still on its way when the trial is undone. */
  async race(...ops: Op[]): Promise<Firm[]> {
    const replies = ops.map((op) => this.send(op));
    await Promise.allSettled(replies);
    return Promise.all(replies);
  }

  /** Requires that `work` leaves the participant's data alone, if that can be seen. */
  async unchanged<T>(what: string, work: () => Promise<T>): Promise<T> {
    const before = await this.#target.readState?.();
    const result = await work();
    if (before !== (await this.#target.readState?.())) throw new Broken(`${what} changed the participant's state`);
    return result;
  }

  async #attempt(op: Op, evidence: Evidence, withinMs: number): Promise<Reply> {
    const { bus, subject, encoding, timeoutMs } = this.#target;
    const { key, id } = this;
    const failure = op === "undo" ? { step: "trial", code: "cancelled" } : undefined;
    const attempt = ++this.#attempts;
    const command: CommandMessage = {
      op,
      key,
      saga: trialSaga,
      id,
      step: "trial",
      attempt,
      input: this.#input,
      failure,
      ...evidence,
    };
    const { data } = await bus.request(subject, encode(command, encoding), withinMs).catch((error) => {
      const why = error instanceof NoAnswer ? error.why : "forbidden";
      if (this.#attempts === 1 && (why === "noResponders" || why === "forbidden")) this.mayHaveLanded = false;
      if (why !== "timeout") throw error;
      throw new Broken(`${op} got no reply within ${prettyMs(timeoutMs)}`);
    });
    try {
      return readReply(decode(data));
    } catch (error) {
      throw error instanceof SkaldError ? new Broken(`the reply to ${op} is malformed: ${messageOf(error)}`) : error;
    }
  }
}

export function describe(reply: Firm): string {
  const payload = reply.outcome === "done" ? reply.output : reply.outcome === "rejected" ? reply.data : undefined;
  const words = [reply.outcome, "code" in reply && reply.code, payload !== undefined && messageOf(toJsonText(payload))];
  return words.filter(Boolean).join(" ");
}
