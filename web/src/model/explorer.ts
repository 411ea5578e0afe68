// What follows from the reader's choices for the stacks. Each value is worked out when it is first needed.

import { keptFunctions } from "./folding";
import { derived } from "./memo";
import { Paths } from "./paths";
import { type Profile, profileOf } from "./profile";
import type { Metric } from "./samples";
import { type Matches, findFrames } from "./search";
import type { Stacks } from "./stacks";
import type { Key, State, Store } from "./state";
import { resolve, withZoom } from "./zoom";

/** What changes the profile. */
export const PROFILE: Key[] = ["tab", "range", "filters", "groupBy", "hasOlder"];

export class Explorer {
  /** Null without metrics. A diff's stacks have no lines, so it gives each function's lines in the later recording. */
  static of(
    store: Store,
    stacks: Stacks,
    metrics: Metric[],
    laterLines: Map<string, string[]> | null,
  ): Explorer | null {
    const [first, ...others] = metrics;
    return first ? new Explorer(store, stacks, [first, ...others], laterLines) : null;
  }

  private constructor(
    readonly store: Store,
    readonly stacks: Stacks,
    readonly metrics: [Metric, ...Metric[]],
    readonly laterLines: Map<string, string[]> | null,
  ) {}

  get isDiff(): boolean {
    return this.laterLines !== null;
  }

  get state(): State {
    return this.store.state;
  }

  /** Whether the chosen tab is a metric's. */
  get isShown(): boolean {
    return this.metrics.some(({ name }) => name === this.state.tab);
  }

  get metric(): Metric {
    return this.metrics.find(({ name }) => name === this.state.tab) ?? this.metrics[0];
  }

  /** Calls `update` now and at each change of `keys`, but only while the stacks are shown. */
  watch(keys: Key[], update: () => void): void {
    this.store.watch(["tab", ...keys], () => {
      if (this.isShown) update();
    });
  }

  readonly profile = derived(
    () => [this.metric, this.state.range, this.state.filters, this.state.hasOlder, this.state.groupBy],
    (metric, range, filters, hasOlder, groupBy) =>
      profileOf(this.stacks, metric, { range, filters, hasOlder }, groupBy),
  );

  /** Null without a search. A new profile may bring new frames, which are those of its groups. */
  readonly matches = derived<[string, boolean, Profile], Matches | null>(
    () => [this.state.search.trim(), this.state.isSearchTyped, this.profile()],
    (text, isTyped) => (text ? findFrames(this.stacks, { text, isTyped }) : null),
  );

  /** The functions that folding keeps. They are the same in every range, so that a zoom stays where it is. */
  private readonly kept = derived(
    () => [this.metric],
    (metric) => keptFunctions(this.stacks, metric.culprits(), metric.stacks()),
  );

  /** Null without a zoom, or if nothing is left of it. */
  readonly zoomed = derived(
    () => [this.profile(), this.state.zoom],
    (profile, zoom) => zoom && resolve(this.stacks, profile, zoom, this.kept()),
  );

  /** For each function, 1 if the flame graph has it. Null if it has all. */
  readonly shown = derived(
    () => [this.state.isFolded ? this.kept() : null, this.zoomed()?.zoom],
    (kept, zoom) => (kept && zoom ? withZoom(kept, zoom) : kept),
  );

  /** The path of each item in the flame graph. */
  readonly paths = derived(
    () => [this.profile(), this.shown(), this.state.isInverted],
    (profile, shown, isInverted) => new Paths(this.stacks, profile.stack, shown, isInverted),
  );
}
