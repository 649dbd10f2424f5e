// Builds and updates the page. Text only ever becomes text nodes, so nothing in an id or a payload is markup.
const svgTags = new Set(["svg", "g", "rect", "path", "line", "circle", "text", "title"]);
const handlers = ["onclick", "onchange", "onsubmit"];

/** `h("a.button", { href }, "Open")`. Children may be nested lists, and those that are false or absent are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = svgTags.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length > 0) element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (handlers.includes(name)) element[name] = value;
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of rest.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** Makes `old` like `fresh` in place, so that an update keeps focus, scrolling, folds and half-typed text. */
export function patch(old, fresh) {
  // A button must never turn into another saga's under the pointer, so keyed elements are replaced whole.
  if (old.nodeName !== fresh.nodeName || old.dataset?.key !== fresh.dataset?.key) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.getAttribute("value") !== fresh.getAttribute("value")) old.value = fresh.value;
  if (old.hasAttribute("selected") !== fresh.hasAttribute("selected")) old.selected = fresh.hasAttribute("selected");
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (old.getAttribute(name) !== value && name !== "open") old.setAttribute(name, value);
  for (const name of handlers) old[name] = fresh[name];
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  for (const [index, child] of after.entries()) {
    if (before[index]) patch(before[index], child);
    else old.append(child);
  }
  for (const child of before.slice(after.length)) child.remove();
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

const units = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
];

export function span(ms) {
  const [unit, size] = units.find(([, size]) => ms >= size) ?? ["ms", 1];
  const amount = Math.max(0, ms) / size;
  return `${amount < 10 ? number(amount) : Math.floor(amount)}${unit}`;
}

const tones = {
  stuck: "bad",
  stalled: "warn",
  compensating: "warn",
  compensated: "warn",
  running: "busy",
  completed: "good",
};

export const toneOf = (status) => tones[status] ?? "quiet";

export const badge = (word, tone = toneOf(word)) => h(`span.badge.${tone}`, word);

export const table = (head, rows) =>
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
