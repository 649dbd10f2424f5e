// Describes the page, for Preact to reconcile. Text only ever becomes text nodes, so no id or payload is markup.
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />
import type { Tone } from "../../words.js";
import { createElement, type VNode } from "./preact.js";

export type Markup = VNode;

/** What an element may hold. Lists may be nested, and whatever is false or absent is left out. */
export type Content = Markup | string | number | false | null | undefined | readonly Content[];

type Attributes = { readonly [name: string]: string | number | boolean | undefined | ((given: never) => unknown) };

/** `h("a.button", { href }, "Open")`. */
export function h(selector: string, ...rest: [Attributes, ...Content[]] | Content[]): Markup {
  const [tag = "", ...classes] = selector.split(".");
  const [first] = rest;
  // Preact's own elements are plain objects too, but have no constructor.
  const attributes = first?.constructor === Object ? (rest.shift() as Attributes) : {};
  const className = classes.filter(Boolean).join(" ") || undefined;
  return createElement(tag, { class: className, ...attributes }, ...(rest as Content[])) as Markup;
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

export const badge = (word: string, tone: Tone = toneOf(word)): Markup => h(`span.badge.${tone}`, word);

export const notice = (tone: Tone, ...content: Content[]): Markup => h(`p.notice.${tone}`, h("span", ...content));

export const empty = (...content: Content[]): Markup => h("p.empty", ...content);

/** A titled part of a page. */
export const section = (title: string, tools: Content, ...content: Content[]): Markup =>
  h("section.card", { "aria-label": title }, h("div.toolbar", h("h2", title), tools), ...content);

/** Terms with no value are left out. */
export const definitions = (terms: Record<string, Content>): Markup =>
  h(
    "dl",
    Object.entries(terms).map(([term, value]) => !!value && h("div", { key: term }, h("dt", term), h("dd", value))),
  );
