// Calls to the console's server, and whether it answers at all.
import type { Answers } from "../api.js";
import { type Fields, queryOf } from "./address.js";

export type Names<Method extends string, Route = keyof Answers> = Route extends `${Method} ${infer Name}`
  ? Name
  : never;

const pingEveryMs = 1000;
const pingWithinMs = 4000;

export const silence = "The console's server gives no answer.";

class Unanswered extends Error {}

/** Aborts when the server falls silent. A connection that has gone quiet may never fail by itself. */
let connection = new AbortController();
let answering = true;

export const isAnswering = (): boolean => answering;

export const messageOf = (error: unknown): string => (error as Error).message;

async function call<Answer>(path: string, options: RequestInit, unanswered: string): Promise<Answer> {
  const signal = AbortSignal.any([connection.signal, ...(options.signal ? [options.signal] : [])]);
  const [response, body] = await fetch(`api/${path}`, { ...options, signal })
    .then(async (response) => [response, await response.text()] as const)
    .catch(() => Promise.reject(new Unanswered(unanswered)));
  if (!response.headers.get("Content-Type")?.includes("json")) throw new Error(body);
  const answer = JSON.parse(body) as Answer & { error: { message: string } };
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

export function get<Name extends Names<"GET">>(
  name: Name,
  fields: Fields = {},
  signal?: AbortSignal,
): Promise<Answers[`GET ${Name}`]> {
  return call(`${name}?${queryOf(fields)}`, { signal }, silence);
}

export function post<Name extends Names<"POST">>(name: Name, body: object): Promise<Answers[`POST ${Name}`]> {
  const unanswered = `${silence} The request may have been carried out, and it is safe to send it again.`;
  return call(name, { method: "POST", body: JSON.stringify(body) }, unanswered);
}

export async function keepPinging(onChange: () => void): Promise<never> {
  for (;;) {
    const answered = await get("ping", {}, AbortSignal.timeout(pingWithinMs)).then(
      () => true,
      // A refusal, such as a restarted server's of an old token, is an answer, and each feed shows it.
      (error) => !(error instanceof Unanswered),
    );
    if (!answered) {
      connection.abort();
      connection = new AbortController();
    }
    if (answered !== answering) {
      answering = answered;
      onChange();
    }
    await new Promise((resolve) => setTimeout(resolve, pingEveryMs));
  }
}
