// Finds out whether a stream's leader lacks what its followers have. NATS elects a server whose files are damaged like any
// other, and that server then answers "no message found" for all that it has lost.
import { setTimeout as sleep } from "node:timers/promises";
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../bus.js";
import { fetchFromLeader, streamInfo } from "./api.js";
import { type Inventory, type Listed, type Stocktaking, takeInventories } from "./inventory.js";
import { electedAt, type StreamInfo } from "./streams.js";

export interface Damage {
  /** The followers that would make a better leader. */
  readonly betterServers: readonly string[];
  /** Absent where it is not known which messages are concerned. */
  readonly lacking?: readonly Listed[];
}

/** A stream that has grown past these is compared by the number of its messages. */
const maxListedMessages = 20_000;
const maxListedBytes = 32 * 1024 * 1024;
/** For a follower to apply a deletion that its leader has applied. */
const catchUpMs = 200;
/** A busy follower has a write on its disk, and so counts as current, well before it applies it. */
const slowCatchUpMs = 1500;
/** Each server expires messages by its own timer and its own clock. */
const expirySlackMs = 60_000;
/** A leader hears from a follower every second. */
const maxFollowerSilenceNs = 3e9;

/**
 * One follower that has no more than the leader makes a majority with it. A follower that has more may only be late with a
 * deletion, so that counts only if it lasts, and if no other follower has made the deletion.
 */
export async function findDamage(bus: Bus, info: StreamInfo): Promise<Damage | undefined> {
  const { config, state } = info;
  const outrun = await findOutrunFollowers(bus, info);
  if (outrun.length > 0) return { betterServers: outrun };
  // A stream with a limit for each subject is a table: no chain of links would show that one of its messages is unreadable.
  const isSmall = state.messages <= maxListedMessages && state.bytes <= maxListedBytes;
  return config.max_msgs_per_subject > 0 || isSmall ? compareMessages(bus, info) : compareCounts(bus, info);
}

/**
 * When one server is put back to an older copy, the cluster can drop writes that another has applied. If that one is
 * elected, its first write has a sequence that the followers refuse ("last sequence mismatch"), and the stream is deadlocked.
 * A step-down does not end that, so it has to come before the write. Returns the followers if all of them lack the leader's
 * last message, which a majority must have had.
 */
export async function findOutrunFollowers(bus: Bus, info: StreamInfo): Promise<string[]> {
  const { config, state } = info;
  const all = config.num_replicas - 1;
  const hasWritten = Date.parse(state.last_ts) > electedAt(info);
  if (all < 2 || state.messages === 0 || hasWritten || currentFollowers(info).length < all) return [];
  const followersIn = (taken: readonly Inventory[]): Inventory[] => taken.filter((each) => isCurrent(info, each));
  const isEnough = (taken: readonly Inventory[]): boolean =>
    followersIn(taken).length === all || followersIn(taken).some(({ count }) => count > 0);
  const allLackIt = async (): Promise<boolean> => {
    const taken = await takeInventories(bus, info, { from: state.last_seq, listMessages: false, isEnough });
    return followersIn(taken).filter(({ count }) => count === 0).length === all;
  };
  if (!(await allLackIt())) return [];
  await sleep(catchUpMs);
  // The leader is asked last, since the message may have been deleted.
  const isAlone = (await allLackIt()) && (await fetchFromLeader(bus, config.name, { seq: state.last_seq }));
  return isAlone ? currentFollowers(info) : [];
}

async function compareMessages(bus: Bus, info: StreamInfo): Promise<Damage | undefined> {
  const ownIn = (taken: readonly Inventory[]): Inventory | undefined =>
    taken.find(({ server }) => server === info.cluster?.leader);
  const from = comparedFrom(info);
  const first = await takeInventories(bus, info, {
    from,
    listMessages: true,
    isEnough: (taken) => !!ownIn(taken) && taken.some((each) => isCurrent(info, each)),
  });
  const own = ownIn(first)?.messages;
  const suspects: Listed[] = [];
  for (const message of (currentAmong(info, first)[0] as Inventory).messages.values()) {
    const { seq } = message;
    if (isSame(message, own?.get(seq))) continue;
    // Only what the leader has had no time for can have arrived since its inventory.
    const mayHave = !own || seq > info.state.last_seq;
    if (!mayHave || !isSame(message, await fetchFromLeader(bus, info.config.name, { seq }))) suspects.push(message);
  }
  if (suspects.length === 0) return undefined;

  const heldByAll = (followers: readonly Inventory[]): Listed[] =>
    suspects.filter((message) => followers.every(({ messages }) => isSame(message, messages.get(message.seq))));
  const followers = await whileItLasts(async () => {
    const asked = await askFollowers(bus, info, { from, listMessages: true }, (some) => heldByAll(some).length === 0);
    return heldByAll(asked).length > 0 ? asked : [];
  });
  if (followers.length === 0) return undefined;
  const lacking = heldByAll(followers);
  const oldest = lacking[0] as Listed;
  if (isSame(oldest, await fetchFromLeader(bus, info.config.name, { seq: oldest.seq })))
    throw new SkaldError("unavailable", `the leader of ${info.config.name} did not list all of its messages`);
  return { betterServers: followers.map(({ server }) => server), lacking };
}

async function compareCounts(bus: Bus, info: StreamInfo): Promise<Damage | undefined> {
  const haveMore = async (isSettled: () => boolean): Promise<Inventory[]> => {
    const before = await streamInfo(bus, info.config.name);
    const followers = await askFollowers(bus, before, { from: comparedFrom(before), listMessages: false }, isSettled);
    const { last_seq } = (await streamInfo(bus, info.config.name)).state;
    const most = before.state.messages + last_seq - before.state.last_seq;
    return followers.every(({ count }) => count > most) ? followers : [];
  };
  if ((await haveMore(() => true)).length === 0) return undefined;
  const followers = (await whileItLasts(() => haveMore(() => false))).sort((a, b) => b.count - a.count);
  return followers.length > 0 ? { betterServers: followers.map(({ server }) => server) } : undefined;
}

/** Leaves out what the leader may have expired a moment before its followers. */
function comparedFrom({ config, state, ts }: StreamInfo): Stocktaking["from"] {
  if (!config.max_age) return undefined;
  const keptSince = Date.parse(ts as string) - config.max_age / 1e6 + expirySlackMs;
  return state.messages > 0 && Date.parse(state.first_ts) <= keptSince ? state.first_seq : new Date(keptSince);
}

/** The followers that still have more than their leader once they have had time to catch up. Most need only the short wait. */
async function whileItLasts(haveMore: () => Promise<Inventory[]>): Promise<Inventory[]> {
  await sleep(catchUpMs);
  if ((await haveMore()).length === 0) return [];
  await sleep(slowCatchUpMs);
  return haveMore();
}

/** The inventories of the followers that are up to date: of all of them, unless the first few settle the question. */
async function askFollowers(
  bus: Bus,
  { config }: StreamInfo,
  what: Omit<Stocktaking, "isEnough">,
  isSettled: (followers: readonly Inventory[]) => boolean,
): Promise<Inventory[]> {
  const info = await streamInfo(bus, config.name);
  const isEnough = (taken: readonly Inventory[]): boolean => {
    const followers = taken.filter((each) => isCurrent(info, each));
    return followers.length > 0 && (followers.length === currentFollowers(info).length || isSettled(followers));
  };
  return currentAmong(info, await takeInventories(bus, info, { ...what, isEnough }));
}

/** Under load a follower is often a write or two behind, and NATS then does not call it `current`. */
function currentFollowers({ cluster }: StreamInfo): string[] {
  const maxLag = 100;
  return (cluster?.replicas ?? [])
    .filter(({ offline, active }) => !offline && active < maxFollowerSilenceNs)
    .filter(({ current, active, lag = 0 }) => current || (active > 0 && lag <= maxLag))
    .map(({ name }) => name);
}

function isCurrent(info: StreamInfo, { server }: Inventory): boolean {
  return currentFollowers(info).includes(server);
}

function currentAmong(info: StreamInfo, taken: readonly Inventory[]): Inventory[] {
  const followers = taken.filter((each) => isCurrent(info, each));
  if (followers.length > 0) return followers;
  throw new SkaldError(
    "unavailable",
    `no other replica of ${info.config.name} answers, to confirm what its leader has`,
  );
}

/** The time tells a message from another that was given its sequence. The two ways of reading it may round differently. */
function isSame(message: Listed, other: Listed | undefined): boolean {
  return other !== undefined && Math.abs(message.at - other.at) <= 1;
}
