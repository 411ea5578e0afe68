// The stacks that the flame graph and the table show.

import type { Pair } from "../data/report";
import type { Range } from "./range";
import type { Metric, Sample } from "./samples";
import type { Stacks } from "./stacks";
import { Sum, entry, newSum, total } from "./sum";

/** No label, but the library or namespace that is charged. */
export const MODULE = "module";

/** The samples of one stack in one group. */
export class Item extends Sum {
  /** The indexes of its samples. */
  readonly samples: number[] = [];
  isNoise = true;

  constructor(
    readonly stack: number,
    readonly group: number | null,
    readonly path: number[],
  ) {
    super();
  }

  has(fn: number): boolean {
    return fn === this.group || this.path.includes(fn);
  }
}

export interface Profile {
  metric: Metric;
  items: Item[];
  total: Sum;
  /** What each value of each label has. */
  labels: Map<string, Map<string, Sum>>;
}

export interface Selection {
  range: Range;
  filters: Pair[];
  groupBy: string;
}

function eachSample(stacks: Stacks, metric: Metric, { range, filters }: Selection, visit: (sample: Sample) => void) {
  const hasAll = (labels: Pair[]) => filters.every(([key, value]) => labels.some(([k, v]) => k === key && v === value));
  const passes = stacks.labelSets.map(hasAll);
  metric.samples(range, (sample) => {
    if (passes[sample.labels]) visit(sample);
  });
}

export function totalOf(stacks: Stacks, metric: Metric, selection: Selection): Sum {
  const sum = new Sum();
  eachSample(stacks, metric, selection, (sample) => sum.add(sample));
  return sum;
}

function groupOf(stacks: Stacks, sample: Sample, key: string): number | null {
  if (!key) return null;
  const label = stacks.labelSets[sample.labels]?.find(([name]) => name === key)?.[1];
  const value = label ?? (key === MODULE ? stacks.blamedModule(sample.stack) : "");
  return stacks.group(`[${key}=${value || "[none]"}]`);
}

export function profileOf(stacks: Stacks, metric: Metric, selection: Selection): Profile {
  const items = new Map<number, Item>();
  const byLabelSet = new Map<number, Sum>();
  eachSample(stacks, metric, selection, (sample) => {
    const { stack } = sample;
    const group = groupOf(stacks, sample, selection.groupBy);
    const item = entry(items, (group ?? 0) * stacks.count + stack, () => new Item(stack, group, stacks.path(stack)));
    item.add(sample).samples.push(sample.index);
    item.isNoise &&= sample.isNoise;
    entry(byLabelSet, sample.labels, newSum).add(sample);
  });
  const labels = new Map<string, Map<string, Sum>>();
  for (const [set, sum] of byLabelSet) {
    for (const [key, value] of stacks.labelSets[set] ?? []) {
      const values = entry(labels, key, () => new Map<string, Sum>());
      entry(values, value, newSum).add(sum);
    }
  }
  return { metric, items: [...items.values()], total: total(byLabelSet.values()), labels };
}

/** Whether each function's name holds `text`, or if none does, matches it as a regular expression. */
export function search(stacks: Stacks, text: string): boolean[] | null {
  if (!text) return null;
  const lower = text.toLowerCase();
  const plain = stacks.names.map((name) => name.toLowerCase().includes(lower));
  if (plain.includes(true)) return plain;
  try {
    const pattern = new RegExp(text, "i");
    return stacks.names.map((name) => pattern.test(name));
  } catch {
    // It is still being typed.
    return plain;
  }
}
