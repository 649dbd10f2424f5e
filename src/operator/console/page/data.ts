// The page's state: what its address asks for, and what the server last said.
import type { Answers } from "../api.js";

/** The fields after the `#` of the page's address, or those of a question. */
export type Fields = Readonly<Record<string, string | undefined>>;

type Names<Method extends string, Route = keyof Answers> = Route extends `${Method} ${infer Name}` ? Name : never;

/** The latest answer to a question. A value stays beside the error that keeps it from being renewed. */
export interface Feed<Value> {
  value?: Value;
  error?: string;
  wake?: () => void;
}

const feeds = new Map<string, Feed<unknown>>();
const minPauseMs = 1500;
let used = new Set<string>();
let redraw = (): void => {};

function present(fields: Fields): URLSearchParams {
  return new URLSearchParams(Object.entries(fields).flatMap(([name, value]) => (value ? [[name, value]] : [])));
}

export const params = (): Fields => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (fields: Fields): string => `#${present(fields)}`;

export function go(fields: Fields): void {
  location.hash = link(fields);
}

export const messageOf = (error: unknown): string => (error as Error).message;

async function call<Answer>(path: string, options?: RequestInit): Promise<Answer> {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The console's server does not answer.");
  });
  if (!response.headers.get("Content-Type")?.includes("json")) throw new Error(await response.text());
  const answer = (await response.json()) as Answer & { error: { message: string } };
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

const pathOf = (name: string, fields: Fields): string => `${name}?${present(fields)}`;

export function get<Name extends Names<"GET">>(name: Name, fields: Fields): Promise<Answers[`GET ${Name}`]> {
  return call(pathOf(name, fields));
}

export function post<Name extends Names<"POST">>(name: Name, body: object): Promise<Answers[`POST ${Name}`]> {
  return call(name, { method: "POST", body: JSON.stringify(body) });
}

/** A question that is asked again and again for as long as the page draws it. */
export function watch<Name extends Names<"GET">>(name: Name, fields: Fields = {}): Feed<Answers[`GET ${Name}`]> {
  const path = pathOf(name, fields);
  used.add(path);
  let feed = feeds.get(path);
  if (!feed) {
    feed = {};
    feeds.set(path, feed);
    void poll(path, feed);
  }
  return feed as Feed<Answers[`GET ${Name}`]>;
}

async function poll(path: string, feed: Feed<unknown>): Promise<void> {
  while (feeds.get(path) === feed) {
    const began = performance.now();
    if (!document.hidden) {
      await call(path).then(
        (value) => Object.assign(feed, { value, error: undefined }),
        (error) => Object.assign(feed, { error: messageOf(error) }),
      );
      redraw();
    }
    // A slow answer, as from a million journals with no engine, is asked for less often.
    await new Promise<void>((resolve) => {
      feed.wake = resolve;
      setTimeout(resolve, Math.max(minPauseMs, 3 * (performance.now() - began)));
    });
  }
}

export function refresh(): void {
  for (const feed of feeds.values()) feed.wake?.();
}

export function keepDrawing(draw: () => void): void {
  redraw = () => {
    used = new Set();
    draw();
    for (const path of feeds.keys()) if (!used.has(path)) feeds.delete(path);
  };
  addEventListener("hashchange", redraw);
  document.addEventListener("visibilitychange", refresh);
  redraw();
}
