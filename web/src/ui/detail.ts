// One function: its callers, callees and lines, and when its memory was born.

import type { Grid } from "../data/report";
import type { Explorer } from "../model/explorer";
import { callees, callers, culprits, lines } from "../model/functions";
import { highest } from "../model/history";
import type { Item } from "../model/profile";
import { timeOf } from "../model/range";
import { type Sum, largestFirst, total } from "../model/sum";
import { type Child, fill, h, styled, swatch, withBar } from "./dom";
import { amount, count, moment, unitOf } from "./format";
import { KIND_NAMES, figures } from "./legend";

const MAX_ENTRIES = 6;
const MAX_BARS = 60;

function list<Key>(explorer: Explorer, title: string, sums: Map<Key, Sum>, whole: Sum, name: (key: Key) => Child) {
  if (sums.size === 0) return null;
  const entry = ([key, sum]: [Key, Sum]) => {
    const value = amount(explorer.state.metric, sum, explorer.isDiff);
    const figure = h("span", { class: "number", "data-value": sum.change }, value);
    return h("li", {}, name(key), withBar(figure, sum.change / whole.change));
  };
  const sorted = largestFirst(sums);
  const rest = sorted.slice(MAX_ENTRIES);
  const others = rest.length > 0 && h("li", { class: "muted" }, `and ${count(rest.length)} more`);
  const entries = h("ul", { "aria-label": title }, ...sorted.slice(0, MAX_ENTRIES).map(entry), others);
  return h("div", {}, h("h3", {}, title), entries);
}

/** A leak is born evenly, and a cache that has filled was born early. */
function births({ state }: Explorer, grid: Grid, items: Item[]): Child {
  const { metric, range } = state;
  const first = range.from ?? 0;
  if (!metric.births || range.to - first < 3) return null;
  const samples = items.flatMap((item) => item.samples);
  const steps = metric.births(range, samples).subarray(first + 1, range.to + 1);
  const stepsPerBar = Math.ceil(steps.length / MAX_BARS);
  const bars = Array.from({ length: Math.ceil(steps.length / stepsPerBar) }, (_, index) =>
    steps.subarray(index * stepsPerBar, (index + 1) * stepsPerBar).reduce((sum, value) => sum + value, 0),
  );
  const top = highest(bars);
  if (top === 0) return null;
  const bar = (value: number, index: number) => {
    const title = `${unitOf(metric)(value)} from ${moment(timeOf(grid, first + index * stepsPerBar))}`;
    return styled(h("span", { title }), { height: `${(100 * value) / top}%` });
  };
  const ends = [first, range.to].map((edge) => h("span", {}, moment(timeOf(grid, edge))));
  const title = h("h3", {}, metric.hasAges ? "When what is left was acquired" : "Over time");
  return h("div", {}, title, h("div", { class: "births" }, ...bars.map(bar)), h("div", { class: "ends" }, ...ends));
}

/** Shows the selected function, or else `fallback`. */
export function showDetail(element: HTMLElement, explorer: Explorer, grid: Grid | null, fallback: number | undefined) {
  const { stacks, profile, state } = explorer;
  const itemsOf = (fn: number | null | undefined) =>
    typeof fn === "number" ? profile.items.filter((item) => item.has(fn)) : [];
  const chosen = itemsOf(state.selected);
  const [fn, items] = chosen.length > 0 ? [state.selected, chosen] : [fallback, itemsOf(fallback)];
  if (typeof fn !== "number") {
    fill(element);
    return;
  }
  const [whole, isHeap] = [total(items), state.metric.name === "gc-live"];
  const link = (other: number) => {
    const click = () => {
      explorer.set({ selected: other });
      element.focus({ preventScroll: true });
    };
    return h("button", { click, title: stacks.name(other) }, swatch(stacks.kind(other)), stacks.shortName(other));
  };
  const origin = [KIND_NAMES[stacks.kind(fn)], stacks.module(fn)].filter(Boolean).join(", ");
  fill(
    element,
    h("h2", {}, stacks.name(fn)),
    h("p", { class: "muted" }, `${origin} \u00b7 ${figures(explorer, whole)}`),
    stacks.kind(fn) === "group" && list(explorer, "Culprits", culprits(stacks, items), whole, link),
    list(explorer, "Lines", lines(stacks, items, fn), whole, (source) => h("span", {}, source)),
    list(explorer, isHeap ? "Held by" : "Callers", callers(items, fn), whole, link),
    list(explorer, isHeap ? "Holds" : "Callees", callees(items, fn), whole, link),
    grid && !isHeap && births(explorer, grid, items),
  );
}
