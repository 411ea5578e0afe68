// What the reader has chosen, and what follows from it.

import { type Profile, type Selection, profileOf, search } from "./profile";
import type { Metric } from "./samples";
import type { Stacks } from "./stacks";

export interface State extends Selection {
  metric: Metric;
  search: string;
  isInverted: boolean;
  isFolded: boolean;
  /** In a diff, whether a box is as wide as its size, and not as its change. */
  isBySize: boolean;
  /** The function whose callers and callees are shown. */
  selected: number | null;
}

type Key = keyof State;

/** What changes the profile. */
export const PROFILE: Key[] = ["metric", "range", "filters", "groupBy"];

export class Explorer {
  state: State;
  profile: Profile;
  /** Whether each function matches the search, if there is one. */
  matches: boolean[] | null = null;
  private readonly watchers: { keys: Key[]; update: () => void }[] = [];

  constructor(
    readonly stacks: Stacks,
    readonly metrics: Metric[],
    readonly isDiff: boolean,
    start: Pick<State, "metric" | "range" | "groupBy">,
  ) {
    const display = { search: "", isInverted: false, isFolded: true, isBySize: false, selected: null };
    this.state = { ...start, filters: [], ...display };
    this.profile = profileOf(stacks, start.metric, this.state);
  }

  onChange(keys: Key[], update: () => void): void {
    this.watchers.push({ keys, update });
  }

  /** The same, and also calls `update` now. */
  watch(keys: Key[], update: () => void): void {
    this.onChange(keys, update);
    update();
  }

  set(change: Partial<State>): void {
    const old = this.state;
    this.state = { ...old, ...change };
    const changed = (keys: Key[]) => keys.some((key) => old[key] !== this.state[key]);
    if (changed(PROFILE)) this.profile = profileOf(this.stacks, this.state.metric, this.state);
    if (changed(["search", ...PROFILE])) this.matches = search(this.stacks, this.state.search);
    for (const { keys, update } of this.watchers) if (changed(keys)) update();
  }
}
