import { implement, type Participant, SkaldError } from "../index.js";
import { checkout } from "./checkout.js";
import { inventory, ordering, payments, shipping } from "./contracts.js";
import { Databases } from "./databases.js";
import { Carrier } from "./outside/carrier.js";
import { Mailer } from "./outside/mailer.js";
import { PaymentProvider } from "./outside/provider.js";
import {
  inventoryDatabase,
  inventoryHandlers,
  openingStock,
  readReservations,
  readStock,
  restock,
} from "./services/inventory.js";
import { notificationDatabase, notificationOf } from "./services/notification.js";
import {
  cancelOrder,
  type OrderStatus,
  orderingDatabase,
  orderingHandlers,
  readOrders,
  setPrice,
} from "./services/ordering.js";
import { paymentsDatabase, paymentsHandlers, readDues, readPayments } from "./services/payments.js";
import { shippingDatabase, shippingHandlers } from "./services/shipping.js";
import type { BookstoreState } from "./state.js";

export interface BookstoreOptions {
  /** Where the SQLite files are. Several processes may share it. */
  readonly dataDir?: string;
  /** Uses PostgreSQL in place of the files (BOOKSTORE_POSTGRES_URL). */
  readonly postgresUrl?: string;
  /** Has commands share transactions on PostgreSQL (BOOKSTORE_SHARE_TRANSACTIONS=1). */
  readonly shareTransactions?: boolean;
  /** A fresh bookstore that nothing else can see, whatever the other options and the environment say. */
  readonly inMemory?: boolean;
  /** The services to make participants for. Default all; pass none to only read, restock or flip a switch. */
  readonly only?: readonly string[];
}

export interface Bookstore {
  readonly participants: Participant[];
  readonly provider: PaymentProvider;
  readonly carrier: Carrier;
  readonly mailer: Mailer;
  /** For building other participants on the services' databases. */
  readonly databases: Databases;
  /** Brings the available copies of each title to a count. By default, to those of a new bookstore. */
  restock(counts?: Readonly<Record<string, number>>): Promise<void>;
  /** Also adds a title to the catalogue. */
  setPrice(title: string, cents: number): Promise<void>;
  /** A customer's own cancel. Returns the order's status after it, which is unchanged unless it was Placed. */
  cancelOrder(orderId: string): Promise<OrderStatus | undefined>;
  /** Reads one database after another, so it is consistent only while no saga moves. */
  state(): Promise<BookstoreState>;
  close(): Promise<void>;
}

export async function openBookstore({ inMemory, only, ...location }: BookstoreOptions): Promise<Bookstore> {
  const { dataDir, postgresUrl = process.env.BOOKSTORE_POSTGRES_URL } = location;
  const { shareTransactions = process.env.BOOKSTORE_SHARE_TRANSACTIONS === "1" } = location;
  if (!inMemory && !dataDir && !postgresUrl) {
    throw new SkaldError("invalid", "the bookstore needs dataDir, postgresUrl or inMemory");
  }
  const databases = new Databases(inMemory ? {} : { dataDir, postgresUrl, shareTransactions });
  const provider = new PaymentProvider(databases);
  const carrier = new Carrier(databases);
  const mailer = new Mailer(databases);
  const services: Record<string, () => Promise<Participant>> = {
    ordering: async () => implement(ordering, await databases.store(orderingDatabase), orderingHandlers),
    inventory: async () => implement(inventory, await databases.store(inventoryDatabase), inventoryHandlers),
    payments: async () => implement(payments, await databases.store(paymentsDatabase), paymentsHandlers(provider)),
    shipping: async () => implement(shipping, await databases.store(shippingDatabase), shippingHandlers(carrier)),
    notification: async () => notificationOf(await databases.store(notificationDatabase), mailer, [checkout]),
  };
  return {
    participants: await openServices(services, only, databases),
    provider,
    carrier,
    mailer,
    databases,
    restock: (counts = openingStock) => databases.transaction(inventoryDatabase, (tx) => restock(tx, counts)),
    setPrice: (title, cents) => databases.transaction(orderingDatabase, (tx) => setPrice(tx, title, cents)),
    cancelOrder: (orderId) => databases.transaction(orderingDatabase, (tx) => cancelOrder(tx, orderId)),
    state: async () => ({
      stock: await databases.transaction(inventoryDatabase, readStock),
      reservations: await databases.transaction(inventoryDatabase, readReservations),
      orders: await databases.transaction(orderingDatabase, readOrders),
      payments: await databases.transaction(paymentsDatabase, readPayments),
      dues: await databases.transaction(paymentsDatabase, readDues),
      ledger: await provider.ledger(),
      shipments: await carrier.ledger(),
      mails: await mailer.ledger(),
    }),
    close: () => databases.close(),
  };
}

async function openServices(
  services: Record<string, () => Promise<Participant>>,
  only: readonly string[] | undefined,
  databases: Databases,
): Promise<Participant[]> {
  const names = Object.keys(services);
  const unknown = only?.find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new SkaldError(
      "invalid",
      `the bookstore has no service ${JSON.stringify(unknown)}, only ${names.join(", ")}`,
    );
  }
  const chosen = Object.entries(services).filter(([name]) => only?.includes(name) ?? true);
  try {
    return await Promise.all(chosen.map(([, open]) => open()));
  } catch (error) {
    await databases.close();
    throw error;
  }
}
