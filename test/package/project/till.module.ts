import "reflect-metadata";
import { Inject, Injectable, Module } from "@nestjs/common";
import { cashier } from "./booking.js";

@Injectable()
export class Prices {
  @Inject("seatCents") private readonly seatCents!: number;

  of(seats: number): number {
    return seats * this.seatCents;
  }
}

@Injectable()
export class Till {
  readonly participant = cashier((seats) => this.prices.of(seats));

  constructor(private readonly prices: Prices) {}
}

@Module({ providers: [Prices, Till, { provide: "seatCents", useValue: 1200 }] })
export class TillModule {}
