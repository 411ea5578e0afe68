// Lists and tables in which one entry is chosen. Each is one stop for Tab, and arrow keys move within it.

import type { Cause } from "../model/state";
import { type Child, h } from "./dom";

const STEPS: Partial<Record<string, number>> = {
  ArrowUp: -1,
  ArrowDown: 1,
  PageUp: -10,
  PageDown: 10,
  Home: -Infinity,
  End: Infinity,
};

const entriesOf = (list: HTMLElement) => [...list.querySelectorAll<HTMLElement>("[data-key]")];

/** Marks the chosen entries, and lets Tab stop at the one that has the focus, or else at the first of them. */
export function markChosen(list: HTMLElement, isChosen: (key: string) => boolean): void {
  const entries = entriesOf(list);
  const chosen = entries.filter((entry) => isChosen(entry.dataset.key ?? ""));
  const stop = entries.find((entry) => entry === document.activeElement) ?? chosen[0] ?? entries[0];
  for (const entry of entries) {
    entry.ariaCurrent = chosen.includes(entry) ? "true" : null;
    entry.tabIndex = entry === stop ? 0 : -1;
  }
}

/**
 * The entries are the elements in `list` that have a `data-key`. A click, Enter or Space chooses one. Where
 * `followsArrows`, so does moving to it.
 */
export function choosable(
  list: HTMLElement,
  followsArrows: boolean,
  choose: (key: string, cause: Cause) => void,
): void {
  const entryOf = ({ target }: Event) => (target instanceof Element ? target.closest<HTMLElement>("[data-key]") : null);
  list.addEventListener("click", (event) => {
    const key = entryOf(event)?.dataset.key;
    if (key !== undefined) choose(key, "act");
  });
  list.addEventListener("focusin", (event) => {
    const focused = entryOf(event);
    if (focused) for (const entry of entriesOf(list)) entry.tabIndex = entry === focused ? 0 : -1;
  });
  list.addEventListener("keydown", (event) => {
    const entry = entryOf(event);
    const step = STEPS[event.key];
    if (!entry || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter" || event.key === " ") {
      event.preventDefault();
      choose(entry.dataset.key ?? "", "act");
    } else if (step !== undefined) {
      event.preventDefault();
      const entries = entriesOf(list);
      const next = entries[Math.min(Math.max(entries.indexOf(entry) + step, 0), entries.length - 1)] ?? entry;
      next.focus();
      if (followsArrows) choose(next.dataset.key ?? "", "run");
    }
  });
}

/** All columns but the first hold numbers. */
export const headings = (titles: (string | false)[]): Child =>
  h(
    "thead",
    {},
    h(
      "tr",
      {},
      ...titles.map(
        (title, index) => title && h("th", { scope: "col", class: index > 0 && "number", "data-column": title }, title),
      ),
    ),
  );
