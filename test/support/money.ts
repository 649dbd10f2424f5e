import { z } from "zod";

/** Stands for a library's Decimal: no payload can hold it. */
export class Decimal {
  #text;

  constructor(text) {
    this.#text = Number(text).toFixed(2);
  }

  plus(other) {
    return new Decimal(Number(this.#text) + Number(other.toJSON()));
  }

  toJSON() {
    return this.#text;
  }
}

export const decimal = z.string().transform((text) => new Decimal(text));
export const eurosToCents = z.number().transform((euros) => Math.round(euros * 100));
