// What `skald serve` loads: a NestJS module's participant, reached through a path alias.
import { booking } from "@app/booking";
import { Till, TillModule } from "@app/till.module";
import { NestFactory } from "@nestjs/core";
import type { App } from "skald-sagas";

export default async function open(): Promise<App> {
  const nest = await NestFactory.createApplicationContext(TillModule, { logger: ["error"] });
  return { sagas: [booking], participants: [nest.get(Till).participant], close: () => nest.close() };
}
