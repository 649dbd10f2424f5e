import { type Content, h, type Markup } from "./dom.js";

export const number = (value: number): string => value.toLocaleString("en", { maximumFractionDigits: 1 });

export const counted = (count: number, noun: string): string => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

const units = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
] as const;

export function span(ms: number): string {
  const [unit, size] = units.find(([, size]) => ms >= size) ?? ["ms", 1];
  const amount = Math.max(0, ms) / size;
  return `${amount < 10 ? number(amount) : Math.floor(amount)}${unit}`;
}

const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** In the browser's time zone, and with its date unless that is today. */
export function clock(at: number): Markup {
  const date = new Date(at);
  const format = date.toDateString() === new Date().toDateString() ? timeOfDay : dayAndTime;
  return h("time", { datetime: date.toISOString(), title: date.toISOString() }, format.format(date));
}

export const relative = (at: number): string =>
  at > Date.now() ? `in ${span(at - Date.now())}` : `${span(Date.now() - at)} ago`;

/** For a cell of a table. */
export const when = (at: number): Content => [h("div", relative(at)), h("div.muted", clock(at))];
