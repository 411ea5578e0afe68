// The ways to shape and filter the stacks.

import type { Pair } from "../data/report";
import { type Explorer, PROFILE } from "../model/explorer";
import { MODULE, NONE } from "../model/profile";
import { largestFirst } from "../model/sum";
import { fill, h } from "./dom";
import { amount } from "./format";

/** The largest values of each label can be chosen. */
const MAX_VALUES = 100;

function toggle(
  explorer: Explorer,
  key: "isInverted" | "isFolded" | "isBySize" | "hasOlder",
  text: string,
  title: string,
) {
  const box = h("input", { type: "checkbox", change: () => explorer.store.set({ [key]: box.checked }) });
  explorer.watch([key], () => (box.checked = explorer.state[key]));
  return h("label", { title }, box, text);
}

function olderToggle(explorer: Explorer): HTMLElement {
  const title = "Also count [before attach] and [diagnostics], which the text report only sums up";
  const label = toggle(explorer, "hasOlder", "Add older memory", title);
  const figure = label.appendChild(h("span", { id: "older", class: "muted" }));
  explorer.watch(PROFILE, () => {
    const { metric, older } = explorer.profile();
    label.hidden = older.value === 0 && !explorer.state.hasOlder;
    figure.textContent = amount(metric, older, false);
    figure.dataset.value = String(older.value);
  });
  return label;
}

function grouping(explorer: Explorer): HTMLElement {
  const menu = h("select", { id: "group", change: () => explorer.store.set({ groupBy: menu.value }) });
  explorer.watch(PROFILE, () => {
    const { groupBy } = explorer.state;
    const keys = new Set(["", ...explorer.profile().labels.keys(), MODULE, groupBy]);
    fill(menu, ...[...keys].map((key) => h("option", { value: key, selected: key === groupBy }, key || "nothing")));
  });
  return h("label", {}, "Group by", menu);
}

/** A diff has its groups for labels, and `--where` knows no module and no lack of a label. */
const isFilter = ([key, value]: Pair): boolean => key !== MODULE && value !== NONE;

function filtering(explorer: Explorer): HTMLElement[] {
  const { store } = explorer;
  let choices: Pair[] = [];
  const change = () => {
    const choice = choices[menu.selectedIndex - 1];
    menu.selectedIndex = 0;
    if (choice && !store.hasFilter(choice)) store.toggleFilter(choice);
  };
  const menu = h("select", { id: "where", change });
  const field = h("label", {}, "Only", menu);
  const chips = h("span", { class: "chips" });
  const chip = (filter: Pair) => {
    const click = () => {
      store.toggleFilter(filter);
      menu.focus();
    };
    return h("button", { class: "chip", title: "Remove this filter", click }, filter.join("="));
  };
  explorer.watch(PROFILE, () => {
    const { labels, metric } = explorer.profile();
    choices = [];
    const groups = [...labels].map(([key, values]) => {
      const offered = largestFirst(values).filter(([value]) => !explorer.isDiff || isFilter([key, value]));
      const options = offered.slice(0, MAX_VALUES).map(([value, sum]) => {
        choices.push([key, value]);
        return h("option", { value: `${key}=${value}` }, `${value} (${amount(metric, sum, explorer.isDiff)})`);
      });
      const label = values.size > MAX_VALUES ? `${key}: the largest ${MAX_VALUES}` : key;
      return options.length > 0 && h("optgroup", { label }, ...options);
    });
    fill(menu, h("option", {}, "label\u2026"), ...groups);
    field.hidden = choices.length + store.state.filters.length === 0;
    fill(chips, ...store.state.filters.map(chip));
  });
  return [field, chips];
}

export const stackControls = (explorer: Explorer): HTMLElement =>
  h(
    "div",
    { class: "controls" },
    toggle(explorer, "isFolded", "Fold framework", "Hide the insides of the framework, the runtime and libraries (f)"),
    toggle(explorer, "isInverted", "Invert", "Start from the leaves (i)"),
    explorer.isDiff && toggle(explorer, "isBySize", "Width by size", "Also show what did not change"),
    grouping(explorer),
    ...filtering(explorer),
    olderToggle(explorer),
  );
