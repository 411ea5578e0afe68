// A profile by culprit and by function. Folding changes none of these numbers.

import { entry } from "./memo";
import { type Profile, UNGROUPED } from "./profile";
import type { Stacks } from "./stacks";
import { type Sum, SumTable, newSum } from "./sum";

export interface Row {
  fn: number;
  /** The stacks that pass through it, each once however often it recurs. For a culprit, those that it is blamed for. */
  total: Sum;
  /** For a function: the stacks that it is blamed for, and those that end in it. */
  own?: Sum;
  leaf?: Sum;
  /** For a culprit, its largest stack. */
  stack?: number;
}

/** The rows of the text report. */
export function culpritRows(profile: Profile): Row[] {
  const { sums } = profile;
  const culprits = profile.metric.culprits();
  const totals = new SumTable(culprits.count);
  const largest = new Int32Array(culprits.count).fill(-1);
  const seen = [];
  for (const item of profile.all) {
    const culprit = culprits.of(profile.stack[item] ?? 0);
    const best = largest[culprit] ?? -1;
    if (best < 0) seen.push(culprit);
    if (best < 0 || sums.weight(item) > sums.weight(best)) largest[culprit] = item;
    totals.add(culprit, sums, item);
  }
  return seen.map((culprit) => {
    const stack = profile.stack[largest[culprit] ?? 0] ?? 0;
    return { fn: culprits.fn(stack), total: totals.at(culprit), stack };
  });
}

export function functionRows(stacks: Stacks, profile: Profile): Row[] {
  const { length } = stacks.names;
  const { sums } = profile;
  const culprits = profile.metric.culprits();
  const own = new SumTable(length);
  const leaf = new SumTable(length);
  const total = new SumTable(length);
  const lastSeenIn = new Int32Array(length).fill(-1);
  for (const item of profile.all) {
    const stack = profile.stack[item] ?? 0;
    own.add(culprits.fn(stack), sums, item);
    leaf.add(stacks.fn[stack] ?? 0, sums, item);
    for (let node = stack; node > 0; node = stacks.caller[node] ?? 0) {
      const fn = stacks.fn[node] ?? 0;
      if (lastSeenIn[fn] !== item) total.add(fn, sums, item);
      lastSeenIn[fn] = item;
    }
  }
  const seen = [...lastSeenIn.keys()].filter((fn) => lastSeenIn[fn] !== -1);
  return seen.map((fn) => ({ fn, total: total.at(fn), own: own.at(fn), leaf: leaf.at(fn) }));
}

/** Sums `items` under each of the keys that they have, once for each item. */
function breakDown<Key>(profile: Profile, items: Int32Array, keysOf: (item: number) => Key[]): Map<Key, Sum> {
  const sums = new Map<Key, Sum>();
  for (const item of items) {
    const keys = keysOf(item);
    if (keys.length === 0) continue;
    const sum = profile.sums.at(item);
    for (const key of keys.length > 1 ? new Set(keys) : keys) entry(sums, key, newSum).add(sum);
  }
  return sums;
}

export function groupRows(profile: Profile): Row[] {
  if (profile.group[0] === UNGROUPED) return [];
  const sums = breakDown(profile, profile.all, (item) => [profile.group[item] ?? 0]);
  return [...sums].map(([fn, total]) => ({ fn, total, own: total }));
}

/** Takes the part of a stack that ends in a function, and the part that is one frame longer or 0. */
type Describe<Key> = (node: number, inner: number) => Key | undefined;

/** Sums `items` by what `describe` says of each place where they pass through `fn`. */
function around<Key>(stacks: Stacks, profile: Profile, items: Int32Array, fn: number, describe: Describe<Key>) {
  return breakDown(profile, items, (item) => {
    const keys = [];
    let inner = 0;
    for (let node = profile.stack[item] ?? 0; node > 0; node = stacks.caller[node] ?? 0) {
      const key = stacks.fn[node] === fn ? describe(node, inner) : undefined;
      if (key !== undefined) keys.push(key);
      inner = node;
    }
    return keys;
  });
}

/** `items` are those that pass through `fn`. */
export function neighbourhood(stacks: Stacks, profile: Profile, items: Int32Array, fn: number) {
  const functionOf = (node: number | undefined) => (node ? stacks.fn[node] : undefined);
  return {
    callers: around(stacks, profile, items, fn, (node) => functionOf(stacks.caller[node])),
    callees: around(stacks, profile, items, fn, (_, inner) => functionOf(inner)),
    lines: around(stacks, profile, items, fn, (node) => stacks.source(node) || undefined),
  };
}

export const byCulprit = (profile: Profile, items: Int32Array): Map<number, Sum> =>
  breakDown(profile, items, (item) => [profile.metric.culprits().fn(profile.stack[item] ?? 0)]);

/** The lines on which `fn` is the culprit of `items`. A diff knows no others. */
export function culpritLines(profile: Profile, items: Int32Array, fn: number): Map<string, Sum> {
  const culprits = profile.metric.culprits();
  return breakDown(profile, items, (item) => {
    const stack = profile.stack[item] ?? 0;
    const source = culprits.fn(stack) === fn && culprits.source(stack);
    return source ? [source] : [];
  });
}
