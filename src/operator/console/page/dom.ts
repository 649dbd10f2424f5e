// Builds and updates the page. Text only ever becomes text nodes, so nothing in an id or a payload is markup.
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />
import type { Tone } from "../../words.js";

/** What an element may hold. Lists may be nested, and whatever is false, empty or absent is left out. */
export type Content = Element | string | number | false | null | undefined | readonly Content[];

const handlers = ["onclick", "onchange", "onsubmit"] as const;

type Handler = (event: Event) => unknown;
type Attributes = { readonly [name: string]: string | number | boolean | undefined | Handler };
type TagOf<Selector> = Selector extends `${infer Tag}.${string}` ? Tag : Selector;
type ElementOf<Tag> = Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : SVGElement;

const svgTags = new Set(["svg", "g", "rect", "path", "line", "circle", "text", "title"]);

/** `h("a.button", { href }, "Open")`. */
export function h<Selector extends string>(
  selector: Selector,
  ...rest: [Attributes, ...Content[]] | Content[]
): ElementOf<TagOf<Selector>> {
  const [tag = "", ...classes] = selector.split(".");
  const element = svgTags.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? (rest.shift() as Attributes) : {};
  if (classes.length > 0) element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of (rest as unknown[]).flat(Infinity)) {
    if (child || child === 0) element.append(child instanceof Element ? child : String(child));
  }
  return element as ElementOf<TagOf<Selector>>;
}

/** Makes `old` like `fresh` in place, so that an update keeps focus, scrolling, folds and half-typed text. */
export function patch(old: ChildNode, fresh: ChildNode): void {
  const keyOf = (node: Node): string | null => (node instanceof Element ? node.getAttribute("data-key") : null);
  // A button must never turn into another saga's under the pointer, so keyed elements are replaced whole.
  if (old.nodeName !== fresh.nodeName || keyOf(old) !== keyOf(fresh)) old.replaceWith(fresh);
  else if (old instanceof Element) patchElement(old as HTMLElement, fresh as HTMLElement);
  else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
}

function patchElement(old: HTMLElement, fresh: HTMLElement): void {
  if (old.getAttribute("value") !== fresh.getAttribute("value")) {
    (old as HTMLInputElement).value = (fresh as HTMLInputElement).value;
  }
  if (old.hasAttribute("selected") !== fresh.hasAttribute("selected")) {
    (old as HTMLOptionElement).selected = fresh.hasAttribute("selected");
  }
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (old.getAttribute(name) !== value && name !== "open") old.setAttribute(name, value);
  for (const name of handlers) Object.assign(old, { [name]: fresh[name] });
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  for (const [index, child] of after.entries()) {
    if (before[index]) patch(before[index], child);
    else old.append(child);
  }
  for (const child of before.slice(after.length)) child.remove();
}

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

const tones: Readonly<Record<string, Tone>> = {
  stuck: "bad",
  stalled: "warn",
  compensating: "warn",
  compensated: "warn",
  abandoned: "warn",
  running: "busy",
  completed: "good",
};

export const toneOf = (status: string): Tone => tones[status] ?? "quiet";

export const badge = (word: string, tone: Tone = toneOf(word)): Element => h(`span.badge.${tone}`, word);

export const table = (head: readonly string[], rows: Content): Element =>
  h(
    "div.scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          head.map((title) => h("th", title)),
        ),
      ),
      h("tbody", rows),
    ),
  );
