// What the NATS account allows, which the server at the other end of the connection cannot tell: it may be a leaf.
import type { AccountLimits, JetStreamAccountStats } from "nats";
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../bus.js";
import { NoAnswer } from "../requester.js";
import { Code, hasCode, manage, StorageFault } from "./api.js";

/** What Skald's streams may reserve together in an account that wants sizes and has no limit of its own. */
const defaultBudgetBytes = 4 * 1024 ** 3;

export async function readAccount(bus: Bus): Promise<JetStreamAccountStats> {
  try {
    return await manage(bus, (manager) => manager.getAccountInfo());
  } catch (error) {
    if (hasCode(error, Code.notEnabledForAccount)) {
      throw new StorageFault("this NATS account may not use JetStream, where Skald keeps its journals");
    }
    if (!(error instanceof NoAnswer && error.why === "noResponders")) throw error;
    const advice = "if JetStream is beyond a leaf node, check the link, and name its domain with --js-domain";
    if (bus.nats.info && !bus.nats.info.cluster && !bus.nats.info.jetstream && !bus.jsDomain) {
      throw new StorageFault(`this nats-server runs without JetStream, where Skald keeps its journals; ${advice}`);
    }
    // The servers that have it may be starting.
    throw new SkaldError("unavailable", `no JetStream answers on ${bus.jsPrefix}; ${advice}`);
  }
}

/** The `max_bytes` of a stream that gets this share of the account's storage, or -1 if the account asks for none. */
export function requiredSize(account: JetStreamAccountStats, replicas: number, share: number): number {
  const tiers: Record<string, { limits: AccountLimits } | undefined> = account.tiers ?? {};
  const tier = tiers[`R${replicas}`];
  const { max_bytes_required, max_storage, storage_max_stream_bytes } = (tier ?? account).limits;
  if (!max_bytes_required) return -1;
  // A tier's limit counts one replica, and an account's counts them all.
  const budget = max_storage > 0 ? max_storage / (tier ? 1 : replicas) : defaultBudgetBytes;
  return Math.floor(Math.min(budget * share, storage_max_stream_bytes > 0 ? storage_max_stream_bytes : Infinity));
}
