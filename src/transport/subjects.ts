import { checkName } from "../core/names.js";
import type { Op } from "../core/protocol.js";

/** Requests about one saga. Any engine takes them, and passes them to the owner of the saga's partition. */
export type Verb = "start" | "get" | "cancel" | "signal" | "complete" | `admin.${AdminVerb}`;
export type AdminVerb = "retry" | "resolve" | "abandon" | "migrate" | "inspect";

/** The second tokens of Skald's subjects. */
const areas = new Set(
  "start get cancel signal complete ended admin cmd reply deadletter event log archive index catalog flow head engine part replicas".split(
    " ",
  ),
);
const partitionedAreas = new Set(["reply", "log", "archive", "index", "head", "part"]);

/**
 * Builds every subject, from checked names only. The NATS client does not check a subject,
 * and a line break in one would let its author publish anywhere.
 */
export class Subjects {
  readonly namespace: string;

  constructor(namespace: string) {
    this.namespace = checkName(namespace, "the namespace");
  }

  /** Pass "*" for `saga` to subscribe. */
  request(verb: Verb, saga: string): string {
    return `${this.namespace}.${verb}.${token(saga)}`;
  }

  /** Asks which of some sagas are no longer live. */
  ended(saga: string): string {
    return `${this.namespace}.ended.${token(saga)}`;
  }

  command(participant: string, command: string): string {
    return `${this.namespace}.cmd.${token(participant)}.${token(command)}`;
  }

  /**
   * Where one replica takes batches of commands. Only engines may publish under `cmd`, and the underscore keeps it from
   * a plain replica that listens to all of its participant's commands.
   */
  commandBatches(participant: string, replica: string): string {
    return `${this.namespace}.cmd._${token(participant)}.${token(replica)}`;
  }

  /** Where the replies to one batch go. `sender` is of the engine's choosing. */
  batchReplies(sender: string, batch: number | "*"): string {
    return `${this.namespace}.reply.batch.${token(sender)}.${batch}`;
  }

  /** Where a participant's replicas make sure that they share one database. */
  replicas(participant: string): string {
    return `${this.namespace}.replicas.${token(participant)}`;
  }

  /**
   * Names the run, step and op, so that a late reply counts for its own op only, at whichever engine owns the saga.
   * With `owner`, it also tells whose attempt the reply answers.
   */
  reply(partition: number, op: Op, commandKey: string, sagaKey: string, owner?: string): string {
    const subject = `${this.namespace}.reply.${partition}.${op}.${commandKey}.${Buffer.from(sagaKey).toString("base64url")}`;
    return owner ? `${subject}.${owner}` : subject;
  }

  replies(partition: number): string {
    return `${this.namespace}.reply.${partition}.>`;
  }

  parseReply(subject: string): { op: Op; commandKey: string; sagaKey: string; owner?: string } | undefined {
    const [, , , op, commandKey, saga, owner] = subject.split(".");
    if ((op !== "run" && op !== "undo" && op !== "settle") || !commandKey || !saga) return undefined;
    return { op, commandKey, sagaKey: Buffer.from(saga, "base64url").toString(), owner };
  }

  deadLetter(saga: string): string {
    return `${this.namespace}.deadletter.${token(saga)}`;
  }

  /** In the stream of dead letters. No saga's name begins with an underscore. */
  lateEffects(): string {
    return `${this.namespace}.deadletter._late`;
  }

  /** Closes the dead letter of a late effect. */
  close(saga: string): string {
    return `${this.namespace}.admin.close.${token(saga)}`;
  }

  event(type: string): string {
    return `${this.namespace}.event.${token(type)}`;
  }

  /** An event that one participant has to try again. */
  eventRetry(participant: string): string {
    return `${this.namespace}.event.retry.${token(participant)}`;
  }

  eventLetter(participant: string, letterId: string): string {
    return `${this.namespace}.event.letter.${token(participant)}.${letterId === "*" ? "*" : token(`id-${letterId}`)}`;
  }

  /** What one participant subscribes to and publishes. */
  eventFlow(participant: string): string {
    return `${this.namespace}.event.flow.${token(participant)}`;
  }

  log(partition: number): string {
    return `${this.namespace}.log.${partition}`;
  }

  archive(partition: number | "*"): string {
    return `${this.namespace}.archive.${partition}`;
  }

  /** In the archive: what stands for one of its messages after an erasure. */
  amendment(seq: number, role: "archive" | "index" = "archive"): string {
    return `${this.namespace}.${role}.amended-${seq}`;
  }

  /** The sequence that an amendment's subject names. */
  amendedIn(subject: string): number | undefined {
    const seq = /\.amended-(\d+)$/.exec(subject)?.[1];
    return seq === undefined ? undefined : Number(seq);
  }

  /** In the archive: a partition's pages that an erasure has written again. */
  pageCopies(partition: number): string {
    return `${this.namespace}.archive.copies-${partition}`;
  }

  /** In the archive: the dead letters of stuck sagas, for subscribers. */
  stuck(): string {
    return `${this.namespace}.archive.stuck`;
  }

  /** Erases ended sagas, by id or by ref. */
  erase(): string {
    return `${this.namespace}.admin.erase`;
  }

  index(partition: number | "*"): string {
    return `${this.namespace}.index.${partition}`;
  }

  head(partition: number | "*", kind: string): string {
    return `${this.namespace}.head.${partition}.${token(kind)}`;
  }

  /** An operator's order to serve a held partition again. */
  release(partition: number | "*"): string {
    return `${this.namespace}.admin.release.${partition}`;
  }

  /** One message per saga definition, under `<saga>.<version>.<fingerprint>`. */
  catalog(definition: string): string {
    return `${this.namespace}.catalog.${definition}`;
  }

  /** It shares the quotas' subjects, where no participant can have its name. */
  get flowSentinel(): string {
    return `${this.namespace}.flow.permits._.sentinel`;
  }

  /** The quota that engines share for a command with a limit. */
  permits(participant: string, command: string): string {
    return `${this.namespace}.flow.permits.${token(participant)}.${token(command)}`;
  }

  /** A saga's place in the line for its key. Both parts are base64url, or "*". */
  ticket(line: string, runId: string): string {
    return `${this.namespace}.flow.ticket.${line}.${runId}`;
  }

  /** Tells the engines to read something again. They would find out by themselves, only later. */
  changed(what: "pauses" | "schedules" | "permits" | "tickets" | "turns" | "flow"): string {
    return `${this.namespace}.engine.${what}`;
  }

  pause(): string {
    return `${this.namespace}.admin.pause`;
  }

  /** An operator's request about a schedule, which only the engines that declare it take. */
  schedule(name: string): string {
    return `${this.namespace}.admin.schedule.${token(name)}`;
  }

  heartbeat(): string {
    return `${this.namespace}.engine.heartbeat`;
  }

  /** A request on its way from the engine that took it to the partition's owner. */
  forward(partition: number): string {
    return `${this.namespace}.part.${partition}`;
  }

  /** An operator's question that every running process answers. */
  survey(topic: string): string {
    return `${this.namespace}.admin.survey.${token(topic)}`;
  }
}

function token(name: string): string {
  return name === "*" ? name : checkName(name, "the name");
}

/**
 * NATS checks a publisher's right to the subject, but not to the reply subject. Without this check a client could name
 * a journal, a command or the JetStream API as its inbox, and have our answer published there with our rights.
 */
export function isSafeInbox(subject: string, namespace: string): boolean {
  if (subject.startsWith("_INBOX.") || subject.startsWith("_R_.")) return true;
  const [first, second = "", third = ""] = subject.split(".", 3);
  // Any first token can be a namespace. Only where a partition's number must follow is `orders.reply.<id>` none of theirs.
  const isLookalike = first !== namespace && partitionedAreas.has(second) && !/^\d+$/.test(third);
  const isSkalds = areas.has(second) && !isLookalike;
  return subject !== "" && !subject.startsWith("$") && !isSkalds;
}
