// Reads that may answer "there is none". Each goes to the stream's leader, once that leader has been compared with its
// followers. No follower's message is ever passed on, since it may have been deleted: a damaged leader is replaced instead.
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SkaldError } from "../../core/errors.js";
import type { Bus } from "../bus.js";
import { isDenied } from "../requester.js";
import { fetchFromLeader, manage, type StoredMessage, streamInfo, type Which } from "./api.js";
import type { Listed } from "./inventory.js";
import { type Damage, findDamage } from "./leader-damage.js";
import { electedAt, leadershipOf, type StreamInfo, stepDown } from "./streams.js";

/** What one connection knows of one stream's leader. */
interface Check {
  readonly leadership: string;
  damage: Promise<Damage | undefined>;
  /** Until then on the monotonic clock, reads need not wait for the check that repeats this one. */
  standsUntil?: number;
  /** On the monotonic clock. */
  validUntil: number;
  /** When each server was last asked to step down. */
  readonly deposed: Map<string, number>;
}

const checks = new WeakMap<Bus, Map<string, Check>>();
const maxReads = 3;
/** The check of a large stream is repeated less often, so that it takes no more than this share of the time. */
const maxShareOfTime = 0.01;

/** Reads one message. Throws `unavailable` rather than pass on the answer of a leader that lacks a message in question. */
export async function readMessage(bus: Bus, stream: string, which: Which): Promise<StoredMessage | undefined> {
  if (isSoleServer(bus)) return fetchFromLeader(bus, stream, which);
  const filter = "last_by_subj" in which ? which.last_by_subj : which.next_by_subj;
  const literal = "last_by_subj" in which && !/[*>]/.test(which.last_by_subj) ? which.last_by_subj : undefined;
  const matters = ({ seq, subject }: Listed): boolean =>
    filter === undefined ? "seq" in which && seq === which.seq : matches(filter, subject);
  for (let reads = 1; ; reads++) {
    // Side by side, so that the check adds no round trip.
    const [found, info] = await Promise.all([fetchFromLeader(bus, stream, which), infoWith(bus, stream, literal)]);
    // A message that fails its checksum stays in the index. So, for a moment, does one that is just being stored or deleted.
    const unreadable = !found && info.state.subjects !== undefined && hasFollowers(info);
    if (!unreadable && (await isWhole(bus, info, matters))) return found;
    if (reads === maxReads) throw refusal(info);
    if (unreadable && reads > 1) await depose(bus, info, checkOf(bus, info).deposed, followersOf(info));
  }
}

/**
 * The last message of one subject. On a stream with a single replica, a message that fails its checksum reads as none, but
 * the server's index still has its subject: that gives "unreadable".
 */
export async function readLast(
  bus: Bus,
  stream: string,
  subject: string,
): Promise<StoredMessage | "unreadable" | undefined> {
  for (let reads = 1; ; reads++) {
    const found = await readMessage(bus, stream, { last_by_subj: subject });
    if (found || !(await infoWith(bus, stream, subject)).state.subjects) return found;
    // It may have been stored just after the read.
    if (reads === maxReads) return "unreadable";
  }
}

/** Yields the messages of some subjects, oldest first. It needs no consumer, so no follower's holes can hide one. */
export async function* walkStream(bus: Bus, stream: string, subject: string, from = 1): AsyncGenerator<StoredMessage> {
  const next = (seq: number): Promise<StoredMessage | undefined> =>
    readMessage(bus, stream, { seq, next_by_subj: subject });
  for (let found = await next(from); found; found = await next(found.seq + 1)) yield found;
}

/** The subjects that have a message, of those that match the filter. */
export async function readSubjects(bus: Bus, stream: string, filter: string): Promise<string[]> {
  for (let reads = 1; ; reads++) {
    const info = await infoWith(bus, stream, filter);
    if (await isWhole(bus, info, ({ subject }) => matches(filter, subject)))
      return Object.keys(info.state.subjects ?? {});
    if (reads === maxReads) throw refusal(info);
  }
}

/** How many messages a stream has. Unlike a list of its subjects, the answer does not grow with them. */
export async function countMessages(bus: Bus, stream: string): Promise<number> {
  for (let reads = 1; ; reads++) {
    const info = await streamInfo(bus, stream);
    if (await isWhole(bus, info, () => true)) return info.state.messages;
    if (reads === maxReads) throw refusal(info);
  }
}

/** Has a damaged leader replaced before anyone asks it, since not every reader may do that. */
export async function checkLeader(bus: Bus, stream: string): Promise<void> {
  if (!isSoleServer(bus)) await isWhole(bus, await streamInfo(bus, stream), () => true);
}

/** Whether the connection's server has JetStream to itself, so that no stream has a second replica. */
function isSoleServer({ nats: { info }, jsDomain }: Bus): boolean {
  return !!info?.jetstream && !info.cluster && !jsDomain;
}

function infoWith(bus: Bus, stream: string, subjects_filter: string | undefined): Promise<StreamInfo> {
  return manage(bus, ({ streams }) => streams.info(stream, subjects_filter ? { subjects_filter } : undefined));
}

/** A work queue takes no reader beside its own consumers, so its followers cannot be asked. */
function hasFollowers({ config }: StreamInfo): boolean {
  return config.num_replicas > 1 && config.retention === "limits";
}

function followersOf({ cluster }: StreamInfo): string[] {
  return cluster?.replicas?.flatMap(({ name, current }) => (current ? name : [])) ?? [];
}

async function isWhole(bus: Bus, info: StreamInfo, matters: (message: Listed) => boolean): Promise<boolean> {
  if (!hasFollowers(info)) return true;
  // Where no server leads, any may describe the stream.
  if (!info.cluster?.leader) throw new SkaldError("unavailable", `${info.config.name} has no leader`);
  const damage = await checkOf(bus, info).damage;
  return !damage || damage.lacking?.some(matters) === false;
}

/** A server finds its files damaged when it starts, and it must be elected after that. So one check serves a term of office. */
function checkOf(bus: Bus, info: StreamInfo): Check {
  const { config } = info;
  const known = checks.get(bus) ?? new Map<string, Check>();
  checks.set(bus, known);
  const leadership = leadershipOf(info);
  const last = known.get(config.name);
  if (last?.leadership === leadership && performance.now() < last.validUntil) return last;
  const deposed = last?.deposed ?? new Map();
  const verdict = replaceIfDamaged(bus, info, deposed);
  const stands = last?.leadership === leadership && performance.now() < (last.standsUntil ?? 0);
  const damage = stands ? last.damage : verdict.catch(unlessDenied);
  const check: Check = { leadership, deposed, validUntil: Infinity, damage };
  known.set(config.name, check);
  // Not every caller waits for it.
  check.damage.catch(() => {});
  const began = performance.now();
  verdict.then(
    (damage) => {
      const { trustLeaderMs, reopenAfterMs } = bus.timings;
      const now = performance.now();
      check.validUntil = now + (damage ? reopenAfterMs : Math.max(trustLeaderMs, (now - began) / maxShareOfTime));
      check.damage = verdict;
      // Without the time of the election, a server that has restarted and leads again would pass for the same leader.
      if (!damage && electedAt(info)) check.standsUntil = check.validUntil + trustLeaderMs;
    },
    (error) => {
      // A denial stands for this leader's term, since every try would log it again.
      if (!isDenied(error)) check.validUntil = 0;
      else
        bus.logger.warn(
          { stream: config.name },
          "this NATS user may not compare replicas, and leaves that to the engines",
        );
    },
  );
  return check;
}

/** A user who may read the leader but not its followers takes the leader's word. An engine checks every stream. */
function unlessDenied(error: unknown): undefined {
  if (!isDenied(error)) throw error;
  return undefined;
}

async function replaceIfDamaged(bus: Bus, info: StreamInfo, deposed: Check["deposed"]): Promise<Damage | undefined> {
  const damage = await findDamage(bus, info);
  if (damage) await depose(bus, info, deposed, damage.betterServers);
  return damage;
}

/** A follower applies all that it is behind with before it leads, so this brings back nothing that it had yet to delete. */
async function depose(bus: Bus, info: StreamInfo, deposed: Check["deposed"], better: readonly string[]): Promise<void> {
  const { logger, timings } = bus;
  const fields = { stream: info.config.name, server: info.cluster?.leader as string };
  // Replicas that each lack something would otherwise take turns, and writes would wait for one election after another.
  const fit = better.filter((name) => performance.now() - (deposed.get(name) ?? -Infinity) > timings.trustLeaderMs);
  const present = await streamInfo(bus, fields.stream);
  // Another process may have been quicker, and it would be the successor that stepped down.
  if (leadershipOf(present) !== leadershipOf(info)) return;
  // One that is behind loses its election, and the stream then has no leader for seconds.
  const successor = fit.find((name) => followersOf(present).includes(name)) ?? fit[0];
  if (!successor) return logger.error(fields, "a stream's leader is damaged, and no replica is known to be whole");
  logger.warn(fields, "a stream's leader is damaged, and is asked to step down");
  deposed.set(fields.server, performance.now());
  await stepDown(bus, fields.stream, successor).then(
    () => sleep(timings.stepDownMs),
    (error) => logger.warn({ ...fields, error: messageOf(error) }, "a damaged leader stays for now"),
  );
}

function refusal({ config, cluster }: StreamInfo): SkaldError {
  return new SkaldError(
    "unavailable",
    `server ${cluster?.leader} leads ${config.name}, and has lost some of its messages: ` +
      `a running engine replaces it, and so does nats stream cluster step-down ${config.name}`,
  );
}

function matches(filter: string, subject: string): boolean {
  const [wanted, tokens] = [filter.split("."), subject.split(".")];
  const fits = wanted.at(-1) === ">" ? tokens.length >= wanted.length : tokens.length === wanted.length;
  return fits && wanted.every((token, index) => token === "*" || token === ">" || token === tokens[index]);
}
