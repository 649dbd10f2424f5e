// The rate and concurrency limits of commands, by the engine's own rules for permits, with one engine.
import type { CommandLimit } from "../core/contract.js";
import { endsOf, freePermits, holdingsOf, isSpent, type Permit } from "../core/permits.js";
import type { Op } from "../core/protocol.js";

/** An attempt that waits for a permit. */
export interface Applicant {
  readonly key: string;
  readonly op: Op;
  isWaiting(): boolean;
  send(): void;
}

interface Quota {
  readonly limit: CommandLimit;
  /** `awaited` names the reply that frees one, until it has come or its engine has gone. */
  permits: (Permit & { awaited: string | undefined })[];
  line: Applicant[];
  /** Runs take turns with undos and settles. */
  sentRunLast: boolean | undefined;
}

export class SimulatedLimits {
  readonly #quotas = new Map<string, Quota>();

  /** When a permit that somebody waits for comes back by itself. */
  nextAt(now: number): number {
    let next = Infinity;
    for (const { limit, permits, line } of this.#quotas.values()) {
      if (!line.some(({ isWaiting }) => isWaiting())) continue;
      next = Math.min(next, ...permits.flatMap((permit) => endsOf(limit, permit)).filter((at) => at > now));
    }
    return next;
  }

  state(now: number): unknown {
    return [...this.#quotas].map(([command, { limit, permits, line, sentRunLast }]) => [
      command,
      sentRunLast,
      line.flatMap(({ key, op, isWaiting }) => (isWaiting() ? [key, op] : [])),
      permits
        .filter((permit) => !isSpent(limit, permit, now))
        .map((permit) => [permit.awaited, endsOf(limit, permit).map((at) => Math.max(0, at - now))]),
    ]);
  }

  join(command: string, limit: CommandLimit, applicant: Applicant): void {
    const quota = this.#quotas.get(command) ?? { limit, permits: [], line: [], sentRunLast: undefined };
    this.#quotas.set(command, quota);
    const others = quota.line.filter(({ key, op }) => key !== applicant.key || op !== applicant.op);
    quota.line = [...others, applicant];
  }

  /** Sends as many of the waiting attempts as may go now, and returns them. */
  grant(now: number): Applicant[] {
    const granted: Applicant[] = [];
    for (const quota of this.#quotas.values()) {
      const { limit } = quota;
      quota.permits = quota.permits.filter((permit) => !isSpent(limit, permit, now));
      quota.line = quota.line.filter(({ isWaiting }) => isWaiting());
      const { permits, line } = quota;
      let free = freePermits(limit, { engine: "", ...holdingsOf(limit, permits, now) }, []);
      for (; free > 0 && line.length > 0; free--) {
        const index = line.findIndex(({ op }) => (op === "run") !== quota.sentRunLast);
        const [applicant] = line.splice(Math.max(index, 0), 1) as [Applicant];
        quota.sentRunLast = applicant.op === "run";
        permits.push({ sentAt: now, answeredAt: undefined, awaited: `${applicant.op} ${applicant.key}` });
        applicant.send();
        granted.push(applicant);
      }
    }
    return granted;
  }

  /** A reply does not say which attempt it answers, so it frees the oldest. */
  answered(key: string, op: Op, now: number): void {
    for (const { permits } of this.#quotas.values()) {
      const permit = permits.find(({ awaited }) => awaited === `${op} ${key}`);
      if (permit) Object.assign(permit, { answeredAt: now, awaited: undefined });
    }
  }

  /** A dead engine's permits come back only with time. */
  crash(): void {
    for (const { permits } of this.#quotas.values()) for (const permit of permits) permit.awaited = undefined;
  }
}
