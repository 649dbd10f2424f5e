// A NestJS service that runs its own engine and participant, as tsc compiles it.
import { deepStrictEqual } from "node:assert";
import { NestFactory } from "@nestjs/core";
import { connect, createClient, startEngine, startParticipants } from "skald-sagas";
import { booking } from "./booking.js";
import { Till, TillModule } from "./till.module.js";

async function main(): Promise<void> {
  const nest = await NestFactory.createApplicationContext(TillModule, { logger: ["error"] });
  const bus = await connect({ server: process.env.NATS_URL, namespace: `nest${process.pid}` });
  const serving = await startParticipants(bus, [nest.get(Till).participant]);
  const engine = await startEngine(bus, { sagas: [booking], partitions: 1 });
  const { output } = await createClient(bus).run(booking, { id: 1, input: { seats: 2 } });
  deepStrictEqual(output, { cents: 2400 });
  await engine.stop();
  await serving.stop();
  await bus.close();
  await nest.close();
}

void main();
