// The samples that the flame graph and the table show. Each is an item, which goes by its index in the arrays here.

import type { Pair } from "../data/report";
import { entry } from "./memo";
import type { Range } from "./range";
import type { Metric, Sample } from "./samples";
import type { Stacks } from "./stacks";
import { Sum, SumTable, newSum } from "./sum";

/** No label, but the library or namespace that is charged. */
export const MODULE = "module";
/** The group of the samples that lack the label. */
export const NONE = "[none]";
/** An item's group when there is no grouping. */
export const UNGROUPED = -1;

export interface Profile {
  metric: Metric;
  /** Every item. */
  all: Int32Array;
  stack: Int32Array;
  /** The frame of its group. */
  group: Int32Array;
  /** Its index among the metric's samples. */
  sample: Int32Array;
  isNoise: Uint8Array;
  sums: SumTable;
  total: Sum;
  /** What is from before the attach, whether it is among the items or not. */
  older: Sum;
  /** What each value of each label has. */
  labels: Map<string, Map<string, Sum>>;
}

export interface Selection {
  range: Range;
  filters: Pair[];
  hasOlder: boolean;
}

/** Like `items.filter`, which is slow for a typed array. */
export function select(items: Int32Array, isWanted: (item: number) => boolean): Int32Array {
  const found = new Int32Array(items.length);
  let count = 0;
  for (const item of items) if (isWanted(item)) found[count++] = item;
  return found.subarray(0, count);
}

/** The item that has most, or has changed most. */
export function largestItem({ sums }: Profile, items: Int32Array): number {
  let largest = items[0] ?? 0;
  for (const item of items) if (sums.weight(item) > sums.weight(largest)) largest = item;
  return largest;
}

/** For each set of labels, whether it has all of `filters`. */
function passingLabelSets(stacks: Stacks, filters: Pair[]): boolean[] {
  const has = (labels: Pair[], [key, value]: Pair) => labels.some((label) => label[0] === key && label[1] === value);
  return stacks.labelSets.map((labels) => filters.every((filter) => has(labels, filter)));
}

/** It lacks the count of objects, which takes long to read. */
export function totalOf(stacks: Stacks, metric: Metric, { range, filters, hasOlder }: Selection): Sum {
  const passes = passingLabelSets(stacks, filters);
  const sum = new Sum();
  metric.samples(range, false, (sample) => {
    if (passes[sample.labels] && (hasOlder || !sample.isOlder)) sum.add(sample);
  });
  return sum;
}

/** Returns a function that gives a sample the frame of its group. */
function grouper(stacks: Stacks, key: string): (sample: Sample) => number {
  if (!key) return () => UNGROUPED;
  const frame = (value: string) => stacks.group(`[${key}=${value}]`);
  const byLabelSet = stacks.labelSets.map((labels) => {
    const value = labels.find(([name]) => name === key)?.[1];
    return value === undefined ? undefined : frame(value);
  });
  const byModule = new Map<number, number>();
  return (sample) => {
    const module = key === MODULE ? stacks.blamedModule(sample.stack) : -1;
    return byLabelSet[sample.labels] ?? entry(byModule, module, () => frame((stacks.files[module] ?? "") || NONE));
  };
}

function byLabel(stacks: Stacks, byLabelSet: Map<number, Sum>): Profile["labels"] {
  const labels = new Map<string, Map<string, Sum>>();
  for (const [set, sum] of byLabelSet) {
    for (const [key, value] of stacks.labelSets[set] ?? []) {
      const values = entry(labels, key, () => new Map<string, Sum>());
      entry(values, value, newSum).add(sum);
    }
  }
  return labels;
}

export function profileOf(stacks: Stacks, metric: Metric, selection: Selection, groupBy: string): Profile {
  const { length } = metric.stacks();
  const all = new Int32Array(length);
  const stack = new Int32Array(length);
  const group = new Int32Array(length);
  const samples = new Int32Array(length);
  const isNoise = new Uint8Array(length);
  const sums = new SumTable(length);
  const total = new Sum();
  const older = new Sum();
  const byLabelSet = new Map<number, Sum>();
  const passes = passingLabelSets(stacks, selection.filters);
  const groupOf = grouper(stacks, groupBy);
  let count = 0;
  metric.samples(selection.range, true, (sample) => {
    if (!passes[sample.labels]) return;
    if (sample.isOlder) older.add(sample);
    if (sample.isOlder && !selection.hasOlder) return;
    const item = count++;
    all[item] = item;
    stack[item] = sample.stack;
    group[item] = groupOf(sample);
    samples[item] = sample.index;
    isNoise[item] = Number(sample.isNoise);
    sums.put(item, sample);
    total.add(sample);
    entry(byLabelSet, sample.labels, newSum).add(sample);
  });
  const labels = byLabel(stacks, byLabelSet);
  const used = { all: all.subarray(0, count), stack: stack.subarray(0, count) };
  return { metric, ...used, group, sample: samples, isNoise, sums, total, older, labels };
}
