// The metric, the search, and the ways to shape and filter the stacks.

import type { Pair } from "../data/report";
import { type Explorer, PROFILE } from "../model/explorer";
import { MODULE, totalOf } from "../model/profile";
import { largestFirst } from "../model/sum";
import { fill, h } from "./dom";
import { amount } from "./format";

/** The largest values of each label can be chosen. */
const MAX_VALUES = 100;

export function metricTabs(explorer: Explorer): HTMLElement {
  const tabs = explorer.metrics.map((metric) => {
    const total = h("strong");
    const attributes = { "data-metric": metric.name, title: metric.meaning, click: () => explorer.set({ metric }) };
    return { metric, total, button: h("button", attributes, metric.name, total) };
  });
  explorer.watch(["range", "filters"], () => {
    for (const { metric, total } of tabs) {
      const sum = totalOf(explorer.stacks, metric, explorer.state);
      total.textContent = amount(metric, sum, explorer.isDiff);
      total.dataset.value = String(sum.change);
    }
  });
  explorer.watch(["metric"], () => {
    for (const { metric, button } of tabs) button.ariaPressed = String(metric === explorer.state.metric);
  });
  return h("div", { class: "tabs", role: "group", "aria-label": "Metric" }, ...tabs.map((tab) => tab.button));
}

function toggle(explorer: Explorer, key: "isInverted" | "isFolded" | "isBySize", text: string, title: string) {
  const box = h("input", { type: "checkbox", change: () => explorer.set({ [key]: box.checked }) });
  explorer.watch([key], () => (box.checked = explorer.state[key]));
  return h("label", { title }, box, text);
}

function searchField(explorer: Explorer): HTMLElement {
  const field = h("input", {
    id: "search",
    type: "search",
    placeholder: "Search: text or regex",
    "aria-label": "Search",
    spellcheck: "false",
    input: () => explorer.set({ search: field.value }),
  });
  explorer.watch(["search"], () => (field.value = explorer.state.search));
  return field;
}

function grouping(explorer: Explorer): HTMLElement {
  const menu = h("select", { id: "group", change: () => explorer.set({ groupBy: menu.value }) });
  explorer.watch(PROFILE, () => {
    const { groupBy } = explorer.state;
    const keys = new Set(["", ...explorer.profile.labels.keys(), MODULE, groupBy]);
    fill(menu, ...[...keys].map((key) => h("option", { value: key, selected: key === groupBy }, key || "nothing")));
  });
  return h("label", {}, "Group by", menu);
}

function filtering(explorer: Explorer): HTMLElement[] {
  let choices: Pair[] = [];
  const change = () => {
    const choice = choices[menu.selectedIndex - 1];
    // Another value of the same label takes the old one's place.
    if (choice) explorer.set({ filters: [...explorer.state.filters.filter(([key]) => key !== choice[0]), choice] });
  };
  const menu = h("select", { id: "where", change });
  const field = h("label", {}, "Only", menu);
  const chips = h("span", { class: "chips" });
  explorer.watch(PROFILE, () => {
    const { profile, state, isDiff } = explorer;
    choices = [];
    const groups = [...profile.labels].map(([key, values]) => {
      const options = largestFirst(values)
        .slice(0, MAX_VALUES)
        .map(([value, sum]) => {
          choices.push([key, value]);
          return h("option", { value: `${key}=${value}` }, `${value} (${amount(profile.metric, sum, isDiff)})`);
        });
      const label = values.size > MAX_VALUES ? `${key}: the largest ${MAX_VALUES}` : key;
      return h("optgroup", { label }, ...options);
    });
    fill(menu, h("option", {}, "label\u2026"), ...groups);
    field.hidden = choices.length + state.filters.length === 0;
    const chip = (filter: Pair) => {
      const click = () => {
        explorer.set({ filters: state.filters.filter((other) => other !== filter) });
        menu.focus();
      };
      return h("button", { class: "chip", title: "Remove this filter", click }, filter.join("="));
    };
    fill(chips, ...state.filters.map(chip));
  });
  return [field, chips];
}

export const toolbar = (explorer: Explorer): HTMLElement =>
  h(
    "div",
    { class: "toolbar" },
    searchField(explorer),
    toggle(explorer, "isFolded", "Fold framework", "Hide the insides of the framework, the runtime and libraries (f)"),
    toggle(explorer, "isInverted", "Invert", "Start from the leaves (i)"),
    explorer.isDiff && toggle(explorer, "isBySize", "Width by size", "Also show what did not change"),
    grouping(explorer),
    ...filtering(explorer),
  );

/** Keys that work wherever the reader is not typing. */
export function listenToKeys(explorer: Explorer): void {
  addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.matches("select, input:not([type=checkbox])");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const metric = explorer.metrics[Number(event.key) - 1];
    if (metric) explorer.set({ metric });
    else if (event.key === "i") explorer.set({ isInverted: !explorer.state.isInverted });
    else if (event.key === "f") explorer.set({ isFolded: !explorer.state.isFolded });
    else if (event.key === "/") document.getElementById("search")?.focus();
    else return;
    event.preventDefault();
  });
}
