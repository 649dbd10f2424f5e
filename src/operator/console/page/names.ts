import type { SagaName } from "../../find.js";
import { sagaLink } from "./address.js";
import { close } from "./dialog.js";
import { type Content, h } from "./dom.js";
import { number } from "./format.js";

const maxUnfolded = 20;

/** Links to sagas, for a dialog. `count` is how many there are, of which these may be only the first. */
export function sagaNames(sagas: readonly SagaName[], count = sagas.length): Content {
  const links = sagas.map(({ saga, id }) => h("a", { href: sagaLink(saga, id), onclick: close }, `${saga}/${id}`));
  const more = (shown: number): string => `and ${number(count - shown)} more`;
  const unnamed = count > links.length && h("span", more(links.length));
  if (links.length <= maxUnfolded) return h("div.names", links, unnamed);
  return [
    h("div.names", links.slice(0, maxUnfolded)),
    h("details", h("summary", more(maxUnfolded)), h("div.names", links.slice(maxUnfolded), unnamed)),
  ];
}
