import { randomBytes } from "node:crypto";
import type { Bus } from "../../transport/bus.js";

const prefix = "skald-dev-";

/** By this name, other commands know the private server of `skald dev`. */
export function devServerName(): string {
  return prefix + randomBytes(6).toString("hex");
}

export function isUnderDev({ nats }: Bus): boolean {
  return nats.info?.server_name.startsWith(prefix) === true;
}
