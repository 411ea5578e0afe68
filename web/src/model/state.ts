// All that the reader has chosen. It is plain data, so that the page's address can hold it.

import type { Pair } from "../data/report";
import type { Range } from "./range";

/** The tab that is no metric. */
export const CONTENTS = "contents";

/** The stacks that fill the flame graph's width. */
export interface Zoom {
  /** The name of their group's frame, under a grouping. */
  group: string | null;
  /** The functions that they begin with, or with `start` "anywhere" the one that they pass through. */
  path: number[];
  start: "root" | "leaf" | "anywhere";
  /** Whether `path` lacks what folding hides. */
  isFolded: boolean;
}

export const zoomOnFunction = (fn: number): Zoom => ({ group: null, path: [fn], start: "anywhere", isFolded: false });
export const zoomOnGroup = (group: string): Zoom => ({ group, path: [], start: "root", isFolded: false });

export interface State {
  /** A metric's name, or `CONTENTS`. */
  tab: string;
  range: Range;
  /** The one owner that the timeline shows, or nothing for all. */
  series: string;
  search: string;
  /** Whether the reader has typed the search, which did not just come in a link. The address does not hold this. */
  isSearchTyped: boolean;
  filters: Pair[];
  groupBy: string;
  zoom: Zoom | null;
  isInverted: boolean;
  isFolded: boolean;
  /** Whether memory from before the attach counts, which the text report only sums up. */
  hasOlder: boolean;
  /** In a diff, whether a box is as wide as its size, and not as its change. */
  isBySize: boolean;
  /** Whether the table has every function, and not only the culprits. */
  listsAll: boolean;
  /** The one owner that the treemap shows, or nothing for all. */
  owner: string;
  /** The indexes of the one holder that the treemap shows, and of the selected type. */
  holder: number | null;
  type: number | null;
}

export type Key = keyof State;

/** Undoes the choices that hide something. Whatever leads to a piece of evidence begins with this. */
export const unfiltered = (): Pick<State, "search" | "filters" | "zoom" | "owner" | "holder" | "type"> => ({
  search: "",
  filters: [],
  zoom: null,
  owner: "",
  holder: null,
  type: null,
});

export const initialState = (start: Pick<State, "tab" | "range" | "groupBy" | "hasOlder">): State => ({
  ...unfiltered(),
  isSearchTyped: false,
  series: "",
  isInverted: false,
  isFolded: true,
  isBySize: false,
  listsAll: false,
  ...start,
});

/** How a change came about: by one deliberate act, as one of a run such as typing, or from the page's address. */
export type Cause = "act" | "run" | "address";

export class Store {
  private readonly watchers: ((changed: Key[], cause: Cause) => void)[] = [];

  constructor(public state: State) {}

  onAnyChange(update: (changed: Key[], cause: Cause) => void): void {
    this.watchers.push(update);
  }

  onChange(keys: Key[], update: () => void): void {
    this.onAnyChange((changed) => {
      if (keys.some((key) => changed.includes(key))) update();
    });
  }

  /** The same, and also calls `update` now. */
  watch(keys: Key[], update: () => void): void {
    this.onChange(keys, update);
    update();
  }

  /** A value that stays equal also stays the same object, so what was worked out from it remains valid. */
  set(change: Partial<State>, cause: Cause = "act"): void {
    const isNew = ([key, value]: [string, unknown]) => JSON.stringify(value) !== JSON.stringify(this.state[key as Key]);
    const entries = Object.entries(change).filter(isNew);
    if (entries.length === 0) return;
    this.state = { ...this.state, ...Object.fromEntries(entries) };
    const changed = entries.map(([key]) => key as Key);
    for (const update of this.watchers) update(changed, cause);
  }

  /** Keeps only the samples with this label, in place of any other value of it, or lets the others back. */
  toggleFilter(filter: Pair, more: Partial<State> = {}): void {
    const others = this.state.filters.filter(([key]) => key !== filter[0]);
    this.set({ ...more, filters: this.hasFilter(filter) ? others : [...others, filter] });
  }

  hasFilter([key, value]: Pair): boolean {
    return this.state.filters.some((filter) => filter[0] === key && filter[1] === value);
  }
}
