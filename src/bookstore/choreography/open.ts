import { type App, type AppContext, type Subscriber, subscriber } from "../../index.js";
import type { DatabaseSpec } from "../databases.js";
import { type Bookstore, openBookstore } from "../open.js";
import { fraudDatabase, isSuspect } from "../services/fraud.js";
import { inventoryDatabase, releaseOrder } from "../services/inventory.js";
import { notificationDatabase } from "../services/notification.js";
import { orderingDatabase } from "../services/ordering.js";
import { paymentsDatabase } from "../services/payments.js";
import { shippingDatabase } from "../services/shipping.js";
import type { Tx } from "../sql.js";
import * as events from "./events.js";
import { inventoryReacts } from "./inventory.js";
import { cancelsAs, orderEntry, orderingReacts, type PlaceOrder } from "./ordering.js";
import { type Cues, paymentsReacts } from "./payments.js";

export interface Choreography {
  readonly participants: Subscriber<Tx>[];
  readonly placeOrder: PlaceOrder;
}

/** The checkout with no coordinator, on a bookstore's databases. `cues` replaces what payments waits for. */
export async function choreographed(
  shop: Bookstore,
  options: { fraudCheck?: boolean; cues?: Cues } = {},
): Promise<Choreography> {
  const service = async (spec: DatabaseSpec): Promise<Subscriber<Tx>> =>
    subscriber(spec.name, await shop.databases.store(spec));
  const ordering = orderingReacts(await service(orderingDatabase));
  const inventory = inventoryReacts(await service(inventoryDatabase));
  const shipping = (await service(shippingDatabase)).on(events.PaymentCaptured, {
    outside: true,
    from: "oldest",
    keyLifetime: "100y",
    retryFor: "24h",
    publishes: [events.ShipmentCreated],
    run: ({ data, key }) => shop.carrier.ship(key, data.orderId),
    record: ({ data, result, publish }) => publish(events.ShipmentCreated, { orderId: data.orderId, ...result }),
  });
  const notification = await service(notificationDatabase);
  for (const [type, kind] of [
    [events.OrderShipped, "confirmation"],
    [events.OrderCancelled, "cancellation"],
  ] as const) {
    notification.on(type, {
      outside: true,
      from: "oldest",
      keyLifetime: "100y",
      run: ({ data, key }) => shop.mailer.send(key, kind, data.orderId, data.email),
    });
  }
  const participants = [ordering, inventory, shipping, notification];

  // One new step, and three other services have to learn of it. Compare `screened` in variants/checkouts.ts.
  let { cues } = options;
  if (options.fraudCheck) {
    const fraud = (await service(fraudDatabase)).on(events.StockReserved, {
      publishes: [events.FraudCleared, events.FraudSuspected],
      run: ({ data: { orderId, books }, publish }) =>
        publish(isSuspect(books) ? events.FraudSuspected : events.FraudCleared, { orderId }),
    });
    participants.push(fraud);
    ordering.on(events.FraudSuspected, cancelsAs("Fraud"));
    inventory.on(events.FraudSuspected, { run: ({ data, tx }) => releaseOrder(tx, data.orderId) });
    cues ??= { go: events.FraudCleared, stop: [events.OutOfStock, events.FraudSuspected] };
  }

  participants.push(paymentsReacts(await service(paymentsDatabase), shop.provider, cues));
  return { participants, placeOrder: orderEntry(ordering) };
}

/** For `skald serve`, given this file's path. It has no saga, so no engine starts. */
export default async function choreography({ dataDir }: AppContext): Promise<App> {
  const shop = await openBookstore({ dataDir, only: [] });
  return { participants: (await choreographed(shop)).participants, close: shop.close };
}
