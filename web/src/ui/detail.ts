// One function: its callers, callees and lines, its largest stack, and when its memory was born.

import type { Grid } from "../data/report";
import type { Explorer } from "../model/explorer";
import { byCulprit, culpritLines, neighbourhood } from "../model/functions";
import { highest } from "../model/history";
import { largestItem } from "../model/profile";
import { timeOf } from "../model/range";
import { zoomOnFunction } from "../model/state";
import { type Sum, largestFirst } from "../model/sum";
import { itemsThrough } from "../model/zoom";
import { type Child, fill, h, styled, swatch, withBar } from "./dom";
import { amount, count, moment, unitOf } from "./format";
import { KIND_NAMES, figures } from "./legend";
import { choosable, markChosen } from "./rows";
import { copyStack, stackView } from "./stack";

/** A list has this many entries until the reader asks for the rest. */
const FIRST_ENTRIES = 100;
const MAX_BARS = 60;

function figure(explorer: Explorer, sum: Sum, whole: Sum): HTMLElement {
  const text = amount(explorer.metric, sum, explorer.isDiff);
  return withBar(h("span", { class: "number", "data-value": sum.change }, text), sum.change / whole.change);
}

function list<Key>(title: string, keys: Key[], entry: (key: Key) => HTMLElement): HTMLElement | null {
  if (keys.length === 0) return null;
  const entries = h("ul", { class: "scroller", "aria-label": title }, ...keys.slice(0, FIRST_ENTRIES).map(entry));
  markChosen(entries, () => false);
  const click = () => {
    for (const key of keys.slice(FIRST_ENTRIES)) entries.append(entry(key));
    markChosen(entries, () => false);
    entries.querySelectorAll<HTMLElement>("li")[FIRST_ENTRIES]?.focus();
    more.remove();
  };
  const more = h("button", { class: "link", click }, `Show all ${count(keys.length)}`);
  const heading = h("h3", {}, title, keys.length > 1 && ` (${count(keys.length)})`);
  return h("div", {}, heading, entries, keys.length > FIRST_ENTRIES && more);
}

function functionList(explorer: Explorer, title: string, sums: Map<number, Sum>, whole: Sum): Child {
  const { stacks } = explorer;
  const element = list(title, largestFirst(sums), ([fn, sum]) => {
    const name = h("span", { title: stacks.name(fn) }, swatch(stacks.kind(fn)), stacks.shortName(fn));
    return h("li", { "data-key": fn }, name, figure(explorer, sum, whole));
  });
  if (!element) return null;
  choosable(element, false, (key) => {
    explorer.store.set({ zoom: zoomOnFunction(Number(key)) });
    document.getElementById("detail")?.focus({ preventScroll: true });
  });
  return element;
}

/** A diff has amounts only for a line on which a culprit changed. */
function lineList(explorer: Explorer, fn: number, sums: Map<string, Sum>, whole: Sum): Child {
  const others = explorer.laterLines?.get(explorer.stacks.name(fn)) ?? [];
  const lines = [...new Set([...largestFirst(sums).map(([source]) => source), ...others])];
  return list(explorer.isDiff ? "Lines in the later recording" : "Lines", lines, (source) => {
    const sum = sums.get(source);
    return h("li", {}, h("span", {}, source), sum && figure(explorer, sum, whole));
  });
}

/** A leak is born evenly, and a cache that has filled was born early. */
function births(explorer: Explorer, grid: Grid, items: Int32Array): Child {
  const { metric, sample } = explorer.profile();
  const { range } = explorer.state;
  const first = range.from ?? 0;
  if (!metric.births || range.to - first < 3) return null;
  const samples = items.map((item) => sample[item] ?? 0);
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

function largestStack(explorer: Explorer, items: Int32Array): HTMLElement {
  const profile = explorer.profile();
  const stack = profile.stack[largestItem(profile, items)] ?? 0;
  const title = h("h3", {}, "Largest stack", copyStack(explorer.stacks, stack));
  return h("div", {}, title, stackView(explorer.stacks, stack, profile.metric.culprits().upTo(stack)));
}

export function showDetail(element: HTMLElement, explorer: Explorer, grid: Grid | null, fn: number | undefined): void {
  if (fn === undefined) {
    fill(element);
    return;
  }
  const { stacks } = explorer;
  const profile = explorer.profile();
  const items = itemsThrough(stacks, profile, fn);
  const whole = profile.sums.sumOf(items);
  const { callers, callees, lines } = neighbourhood(stacks, profile, items, fn);
  const isHeap = profile.metric.name === "gc-live";
  const origin = [KIND_NAMES[stacks.kind(fn)], stacks.module(fn)].filter(Boolean).join(", ");
  fill(
    element,
    h("h2", {}, stacks.name(fn)),
    h(
      "p",
      { class: "muted", "data-value": whole.change },
      `${origin} \u00b7 all its stacks: ${figures(explorer, whole)}`,
    ),
    stacks.kind(fn) === "group" && functionList(explorer, "Culprits", byCulprit(profile, items), whole),
    lineList(explorer, fn, explorer.isDiff ? culpritLines(profile, items, fn) : lines, whole),
    functionList(explorer, isHeap ? "Held by" : "Callers", callers, whole),
    functionList(explorer, isHeap ? "Holds" : "Callees", callees, whole),
    largestStack(explorer, items),
    grid && !isHeap && births(explorer, grid, items),
  );
}
