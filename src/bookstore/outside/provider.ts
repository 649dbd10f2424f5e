import type { Databases } from "../databases.js";
import { OutsideSystem, type Stopped, systemDatabase } from "./system.js";

export type PaymentKind = "charge" | "authorize" | "capture" | "void" | "refund";
export type PaymentAnswer =
  { readonly status: "approved"; readonly id: string } | { readonly status: "declined" } | Stopped;

const declineAboveCents = 100_00;

const database = systemDatabase("provider");

/** A simulated payment provider. Under two keys it will charge twice, or refund twice, and its ledger shows both. */
export class PaymentProvider extends OutsideSystem<PaymentKind> {
  constructor(databases: Databases) {
    super(databases, database, "pay");
  }

  /** Takes the money at once. */
  charge(key: string, orderId: string, cents: number): Promise<PaymentAnswer> {
    return this.#begin("charge", key, orderId, cents);
  }

  /** Holds the money for a later `capture` or `void`. */
  authorize(key: string, orderId: string, cents: number): Promise<PaymentAnswer> {
    return this.#begin("authorize", key, orderId, cents);
  }

  /** Gives the answer that a key's request got. If that request has not arrived, it will now be refused. */
  stop(key: string): Promise<PaymentAnswer> {
    return this.once<PaymentAnswer>(key, async () => ({ status: "stopped" }));
  }

  /** Declined if the hold was voided. */
  capture(key: string, authorizationId: string): Promise<PaymentAnswer> {
    return this.#endHold("capture", "void", key, authorizationId);
  }

  /** Declined if the hold was captured. */
  void(key: string, authorizationId: string): Promise<PaymentAnswer> {
    return this.#endHold("void", "capture", key, authorizationId);
  }

  /** Gives back a charge or a capture. */
  refund(key: string, paymentId: string): Promise<PaymentAnswer> {
    return this.once<PaymentAnswer>(key, async (tx) => {
      const { orderId, cents } = await this.find(tx, paymentId, "charge", "capture");
      return { status: "approved", id: await this.record(tx, "refund", orderId, cents, paymentId) };
    });
  }

  #begin(kind: PaymentKind, key: string, orderId: string, cents: number): Promise<PaymentAnswer> {
    return this.once<PaymentAnswer>(key, async (tx) => {
      if (cents > declineAboveCents) return { status: "declined" };
      return { status: "approved", id: await this.record(tx, kind, orderId, cents) };
    });
  }

  #endHold(kind: PaymentKind, rival: PaymentKind, key: string, id: string): Promise<PaymentAnswer> {
    return this.once<PaymentAnswer>(key, async (tx) => {
      const { orderId, cents, since } = await this.find(tx, id, "authorize");
      if (since.includes(rival)) return { status: "declined" };
      return { status: "approved", id: await this.record(tx, kind, orderId, cents, id) };
    });
  }
}
