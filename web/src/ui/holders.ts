// One type: the paths from the roots that hold it, and the code that allocated it.

import type { PathData } from "../data/contents";
import { type TypeSum, sumOf } from "../model/contents";
import type { Explorer } from "../model/explorer";
import { unfiltered, zoomOnFunction } from "../model/state";
import { copyButton } from "./clipboard";
import { type Child, bringIntoView, fill, h, swatch } from "./dom";
import { plural, signed, size, trend } from "./format";

/** Further paths are summed up. Choosing a holder shows its own. */
const MAX_PATHS = 30;
/** Where the stack of a block's or an object's birth is. */
const METRICS = ["malloc-live", "gc-alloc"];

/** A button that leads to a stack, if the page has it. */
function stackLink(explorer: Explorer | null, stack: number, text: string): HTMLElement | null {
  const metric = explorer?.metrics.find((one) => METRICS.includes(one.name) && one.stacks().includes(stack));
  if (!explorer || !metric) return null;
  const click = () => {
    explorer.store.set({ ...unfiltered(), tab: metric.name, zoom: zoomOnFunction(metric.culprits().fn(stack)) });
    bringIntoView("#evidence", "#flame canvas");
  };
  return h("button", { class: "link", title: "Show in the flame graph", click }, text);
}

const changeOf = (bytes: number): Child => bytes !== 0 && h("span", { class: trend(bytes) }, signed(bytes, size));

function pathView(path: PathData, noun: string, explorer: Explorer | null): HTMLElement {
  const { steps, fate, origin } = path;
  const code = origin && (stackLink(explorer, origin.stack, origin.place) ?? origin.place);
  return h(
    "li",
    { class: "path" },
    h(
      "div",
      {},
      h("strong", { "data-value": path.bytes }, size(path.bytes)),
      changeOf(path.change),
      h("span", { class: "muted" }, plural(path.blocks, noun)),
      steps.length > 0 && copyButton("Copy the path", "the path", () => steps.join("\n> ")),
    ),
    fate && h("p", {}, path.isLost ? h("mark", {}, fate) : fate),
    steps.length > 0 && h("ol", { "aria-label": "From the root" }, ...steps.map((step) => h("li", {}, step))),
    code && h("p", {}, h("span", { class: "muted" }, "Probably allocated by "), code),
  );
}

export function showHolders(element: HTMLElement, type: TypeSum | undefined, explorer: Explorer | null): void {
  if (!type) {
    fill(element);
    return;
  }
  const noun = type.owner === "gc-heap" ? "object" : "block";
  const rest = type.paths.slice(MAX_PATHS);
  const others = `${size(sumOf(rest).bytes)} more along ${plural(rest.length, "smaller path")}`;
  fill(
    element,
    h("h2", {}, type.name),
    h(
      "p",
      { class: "muted" },
      swatch(type.owner),
      `${type.owner} \u00b7 ${size(type.bytes)} in ${plural(type.blocks, noun)}`,
    ),
    h("h3", {}, "Who holds it"),
    h("ul", {}, ...type.paths.slice(0, MAX_PATHS).map((path) => pathView(path, noun, explorer))),
    rest.length > 0 && h("p", { class: "muted" }, others),
  );
  element.scrollTop = 0;
}
