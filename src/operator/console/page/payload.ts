// Payloads, folded to one line.
import { type Feed, redraw } from "./data.js";
import { type Content, h } from "./dom.js";
import { shown } from "./feed.js";

const maxSummaryLength = 200;
const unfolded = new Set<string>();

/** `key` tells it from the page's other payloads. `whole` fetches one of which `json` is only the start. */
export function payloadView(key: string, json: string | undefined, whole?: () => Feed<{ payload?: string }>): Content {
  if (!json || json === "{}") return undefined;
  const open = unfolded.has(key);
  const ontoggle = ({ target }: Event): void => {
    if ((target as HTMLDetailsElement).open) unfolded.add(key);
    else unfolded.delete(key);
    redraw();
  };
  return h(
    "details.payload",
    { key, open, ontoggle },
    h("summary", h("code", json.slice(0, maxSummaryLength))),
    open && (whole ? shown(whole(), ({ payload = "null" }) => formatted(payload)) : formatted(json)),
  );
}

/** A long integer comes as a tagged string, so parsing rounds nothing. */
function formatted(json: string): Content {
  return h("pre", { tabindex: 0 }, JSON.stringify(JSON.parse(json), null, 2));
}
