// The card with a tab for the heaps' contents and one for each metric, and the tables that go with the chosen one.

import type { ContentsData } from "../data/contents";
import type { Explorer } from "../model/explorer";
import { totalOf } from "../model/profile";
import type { Metric } from "../model/samples";
import { isCheap } from "../model/search";
import { CONTENTS, type Store } from "../model/state";
import { afterDrawing, card, h } from "./dom";
import { amount, signed, size } from "./format";

/** What one kind of tab shows: beside the search, in the card, and below the card. */
export interface Panel {
  controls: HTMLElement;
  picture: HTMLElement;
  tables: HTMLElement;
  /** Draws what needs a size, once it is on the page. */
  draw(): void;
}

interface Tab {
  name: string;
  meaning: string;
  /** The exact total, and how to write it. */
  total(): [number, string];
}

function metricTab(explorer: Explorer, metric: Metric): Tab {
  const total = (): [number, string] => {
    const sum = totalOf(explorer.stacks, metric, explorer.state);
    return [sum.change, amount(metric, sum, explorer.isDiff)];
  };
  return { name: metric.name, meaning: metric.meaning, total };
}

function tabsOf(contents: ContentsData | null, explorer: Explorer | null): Tab[] {
  const tabs = explorer?.metrics.map((metric) => metricTab(explorer, metric)) ?? [];
  if (!contents) return tabs;
  const change = explorer?.isDiff ? contents.change : null;
  const total = (): [number, string] =>
    change === null ? [contents.bytes, size(contents.bytes)] : [change, signed(change, size)];
  return [{ name: CONTENTS, meaning: "what the heaps hold, and who holds it", total }, ...tabs];
}

function tabButton(store: Store, tab: Tab): HTMLElement {
  const figure = h("strong");
  const click = () => store.set({ tab: tab.name });
  const attribute = tab.name === CONTENTS ? { id: "contents-tab" } : { "data-metric": tab.name };
  const button = h("button", { ...attribute, title: tab.meaning, click }, tab.name, figure);
  const update = () => {
    if (!figure.ariaBusy) return;
    const [value, text] = tab.total();
    figure.dataset.value = String(value);
    figure.textContent = text;
    figure.ariaBusy = null;
  };
  // A total takes a pass over all of a metric. The chosen tab is drawn before the others get theirs.
  store.watch(["range", "filters", "hasOlder"], () => {
    figure.ariaBusy = "true";
    if (tab.name === store.state.tab) update();
    else afterDrawing(update);
  });
  store.watch(["tab"], () => {
    const isChosen = tab.name === store.state.tab;
    button.ariaPressed = String(isChosen);
    if (isChosen) update();
  });
  return button;
}

function searchField(store: Store): HTMLElement {
  const input = () => {
    // An expression from a link is no safer for having been edited.
    const isSearchTyped = store.state.isSearchTyped || isCheap(store.state.search);
    store.set({ search: field.value, isSearchTyped }, "run");
  };
  const field = h("input", { id: "search", type: "search", "aria-label": "Search", spellcheck: "false", input });
  store.watch(["search"], () => {
    if (field.value !== store.state.search) field.value = store.state.search;
  });
  store.watch(["tab"], () => {
    field.placeholder = store.state.tab === CONTENTS ? "Search types and holders" : "Search functions and files";
  });
  return field;
}

/** Stands for the result of a search that came in a link and was not run. */
export const withheldSearch = (store: Store): HTMLElement =>
  h(
    "mark",
    { id: "withheld" },
    "The link's search could take very long as a regular expression. ",
    h("button", { class: "link", click: () => store.set({ isSearchTyped: true }) }, "Run it anyway"),
  );

/** Keys that work wherever the reader is not typing. */
function listenToKeys(store: Store, tabs: Tab[]): void {
  addEventListener("keydown", (event) => {
    const fields = "select, textarea, input:not([type=checkbox])";
    const isTyping = event.target instanceof Element && event.target.matches(fields);
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const metrics = tabs.filter(({ name }) => name !== CONTENTS);
    const tab = event.key === "c" ? tabs.find(({ name }) => name === CONTENTS) : metrics[Number(event.key) - 1];
    const showsStacks = store.state.tab !== CONTENTS;
    if (tab) store.set({ tab: tab.name });
    else if (event.key === "i" && showsStacks) store.set({ isInverted: !store.state.isInverted });
    else if (event.key === "f" && showsStacks) store.set({ isFolded: !store.state.isFolded });
    else if (event.key === "/") document.getElementById("search")?.focus();
    else return;
    event.preventDefault();
  });
}

/** Each panel is made when its tab is first chosen. */
export function evidence(
  store: Store,
  contents: ContentsData | null,
  explorer: Explorer | null,
  makePanel: (isContents: boolean) => Panel | null,
): HTMLElement[] {
  const tabs = tabsOf(contents, explorer);
  if (tabs.length === 0) return [];
  const buttons = tabs.map((tab) => tabButton(store, tab));
  const toolbar = h("div", { class: "toolbar" }, searchField(store));
  const top = card("evidence", h("div", { class: "tabs", role: "group", "aria-label": "View" }, ...buttons), toolbar);
  const bottom = h("div");
  const panels = new Map<boolean, Panel>();
  store.watch(["tab"], () => {
    const isContents = store.state.tab === CONTENTS;
    const panel = panels.has(isContents) ? null : makePanel(isContents);
    if (panel) {
      panels.set(isContents, panel);
      toolbar.append(panel.controls);
      top.append(panel.picture);
      bottom.append(panel.tables);
    }
    for (const [kind, { controls, picture, tables }] of panels) {
      controls.hidden = picture.hidden = tables.hidden = kind !== isContents;
    }
    panel?.draw();
  });
  listenToKeys(store, tabs);
  return [top, bottom];
}
