// An operator's question to every running process, and how a process answers it.
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import type { Bus, Message } from "./bus.js";
import { decode, encode } from "./codec.js";
import { isNoResponders, NoAnswer } from "./requester.js";
import { answer, ask, refuse } from "./wire.js";

/** An answer of `undefined` leaves the question to another process. */
export type Respondent = (question: Record<string, unknown>) => object | undefined | Promise<object | undefined>;

/** Names whoever answered, so that nobody is counted twice. */
export interface FromProcess {
  readonly id: string;
}

export function processId(): string {
  return `${hostname()}-${process.pid}-${randomUUID().slice(0, 4)}`;
}

/** Returns a function that ends the answering. */
export function answerSurvey(bus: Bus, topic: string, respond: Respondent): () => void {
  const subscription = bus.subscribe(bus.subjects.survey(topic), async (message) => {
    try {
      const body = await respond(message.data.length > 0 ? decode(message.data) : {});
      if (body) answer(bus, message, body);
    } catch (error) {
      refuse(bus, message, error);
    }
  });
  return () => subscription.unsubscribe();
}

export interface SurveyOptions<T> {
  /** How long to listen for further answers after the first. */
  readonly withinMs: number;
  readonly enough?: (answers: T[]) => boolean;
}

/** A process in another language may answer in JSON, as does a stream that records the subject. */
function isFromProcess({ data }: Message): boolean {
  try {
    return !("stream" in decode(data));
  } catch {
    return false;
  }
}

/** The answers of all who give one in time. Throws if this NATS user may not ask. */
export async function survey<T extends FromProcess>(bus: Bus, topic: string, options: SurveyOptions<T>): Promise<T[]> {
  const { withinMs, enough = () => false } = options;
  const subject = bus.subjects.survey(topic);
  // Only a plain request learns at once that nobody listens, or that the subject is forbidden.
  const first = await ask<T>(bus, subject, {}, bus.timings.surveyFirstAnswerMs, undefined, isFromProcess).catch(
    (error) => {
      if (!(error instanceof NoAnswer) || error.why === "disconnected") throw error;
    },
  );
  if (!first) return [];
  if (enough([first])) return [first];
  const answers = new Map([[first.id, first]]);
  await new Promise<void>((resolve) => {
    const finish = (): void => {
      clearTimeout(timer);
      subscription.unsubscribe();
      resolve();
    };
    const timer = setTimeout(finish, withinMs);
    const inbox = bus.newInbox();
    const subscription = bus.subscribe(inbox, (message) => {
      if (isNoResponders(message)) return finish();
      const body = decode(message.data) as unknown as T;
      if (typeof body.id === "string") answers.set(body.id, body);
      if (enough([...answers.values()])) finish();
    });
    bus.publish(subject, encode({}), inbox);
  });
  return [...answers.values()].sort((a, b) => a.id.localeCompare(b.id));
}
