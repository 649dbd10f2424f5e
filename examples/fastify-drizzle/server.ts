import { and, eq, gte, sql } from "drizzle-orm";
import { drizzle as connectDrizzle } from "drizzle-orm/node-postgres";
import Fastify from "fastify";
import { connect, implement, startParticipants } from "skald-sagas";
import { type DrizzleTransaction, drizzle } from "skald-sagas/drizzle";
import { fulfilment, Order, shop } from "./saga.js";
import { migration, orders, stock } from "./schema.js";

const { DATABASE_URL, NATS_URL, PORT = "3000" } = process.env;
if (!DATABASE_URL) throw new Error("set DATABASE_URL to a PostgreSQL database");

const db = connectDrizzle(DATABASE_URL);
await db.execute(migration);

async function mark(tx: DrizzleTransaction<typeof db>, id: string, status: "confirmed" | "refused") {
  await tx.update(orders).set({ status }).where(eq(orders.id, id));
  return {};
}

const service = implement(shop, drizzle(db), {
  refuse: { run: ({ input, tx }) => mark(tx, input.id, "refused") },
  reserve: {
    async run({ input: { title, quantity }, tx, reject }) {
      const { rowCount } = await tx
        .update(stock)
        .set({ copies: sql`${stock.copies} - ${quantity}` })
        .where(and(eq(stock.title, title), gte(stock.copies, quantity)));
      return rowCount ? {} : reject("outOfStock", {});
    },
  },
  confirm: { run: ({ input, tx }) => mark(tx, input.id, "confirmed") },
});
const outbox = service.outbox({ starts: [fulfilment] });

const app = Fastify();

// The caller names the order, so a request that got no answer can be sent again.
app.post("/orders", async (request, reply) => {
  const { data: order, error } = Order.safeParse(request.body);
  if (!order) return reply.code(400).send({ issues: error.issues });
  await outbox.transaction(async ({ tx, start }) => {
    const { rowCount } = await tx
      .insert(orders)
      .values({ ...order, status: "placed" })
      .onConflictDoNothing();
    if (rowCount) start(fulfilment, { id: order.id, input: order });
  });
  return reply.code(202).send({ id: order.id });
});

app.get<{ Params: { id: string } }>("/orders/:id", async (request, reply) => {
  const [order] = await db.select().from(orders).where(eq(orders.id, request.params.id));
  return order ?? reply.code(404).send({ error: "there is no such order" });
});

const bus = await connect({ server: NATS_URL });
const running = await startParticipants(bus, [service]);
console.log(`listening on ${await app.listen({ host: "127.0.0.1", port: Number(PORT) })}`);

process.once("SIGTERM", async () => {
  await app.close();
  await running.stop();
  await Promise.all([bus.close(), db.$client.end()]);
});
