// The page's state: what its address asks for, and what the server last said.
const feeds = new Map();
const minPauseMs = 1500;
let used = new Set();
let redraw = () => {};

const present = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

export const params = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (fields) => `#${present(fields)}`;

export function go(fields) {
  location.hash = link(fields);
}

export async function call(path, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The console's server does not answer.");
  });
  if (!response.headers.get("Content-Type").includes("json")) throw new Error(await response.text());
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

export const query = (name, fields = {}) => `${name}?${present(fields)}`;

/** `{ value, error }` of a question that is asked again and again for as long as the page draws it. */
export function watch(name, fields) {
  const path = query(name, fields);
  used.add(path);
  if (!feeds.has(path)) {
    feeds.set(path, {});
    poll(path, feeds.get(path));
  }
  return feeds.get(path);
}

async function poll(path, feed) {
  while (feeds.get(path) === feed) {
    const began = performance.now();
    if (!document.hidden) {
      await call(path).then(
        (value) => Object.assign(feed, { value, error: undefined }),
        (error) => Object.assign(feed, { error: error.message }),
      );
      redraw();
    }
    // A slow answer, as from a million journals with no engine, is asked for less often.
    await new Promise((resolve) => {
      feed.wake = resolve;
      setTimeout(resolve, Math.max(minPauseMs, 3 * (performance.now() - began)));
    });
  }
}

export function refresh() {
  for (const feed of feeds.values()) feed.wake?.();
}

export function keepDrawing(draw) {
  redraw = () => {
    used = new Set();
    draw();
    for (const path of feeds.keys()) if (!used.has(path)) feeds.delete(path);
  };
  addEventListener("hashchange", redraw);
  document.addEventListener("visibilitychange", refresh);
  redraw();
}
