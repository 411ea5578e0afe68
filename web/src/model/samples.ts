// A metric's samples within a range. This follows `View::rows` in userspace/analysis, and tests compare the two.

import type { Columns } from "../data/load";
import type { ComparedMetric, DiffReport, Grid, MetricInfo, RecordedMetric, RecordingReport } from "../data/report";
import { Culprits } from "./culprits";
import { once } from "./memo";
import { type Range, timeOf } from "./range";
import type { Stacks } from "./stacks";
import { Sum } from "./sum";

/** One stack with one set of labels. */
export class Sample extends Sum {
  /** In a diff, whether its change is real neither alone nor as a part of its culprit's. */
  isNoise = false;
  /** Whether the program did not acquire it during the recording. */
  isOlder = false;
  index = 0;
  stack = 0;
  labels = 0;
}

export interface Metric extends MetricInfo {
  /** A diff's answer in one sentence. */
  headline?: string;
  /** The stack of every sample, whatever the range. */
  stacks(): Int32Array;
  culprits(): Culprits;
  /** Calls `visit` for each sample that has anything, with one object that is used again for the next. */
  samples(range: Range, countsObjects: boolean, visit: (sample: Sample) => void): void;
  /** What these samples have, by the edge that ends the step in which it was born. */
  births?(range: Range, indexes: Iterable<number>): Float64Array;
}

function readStacks(data: RecordedMetric | ComparedMetric, stacks: Stacks, columns: Columns): Int32Array {
  const numbers = columns.indexes(data.samples.stack);
  for (let at = numbers.indexOf(0); at >= 0; at = numbers.indexOf(0, at)) numbers[at] = stacks.missing;
  return numbers;
}

function readCells({ samples, cells }: RecordedMetric, columns: Columns) {
  return {
    labels: columns.indexes(samples.labels),
    isEstimate: columns.indexes(samples.isEstimate),
    // The running sum of the counts is where each sample's cells end.
    ends: columns.indexes({ ...samples.cells, isDifferences: true }),
    at: columns.indexes(cells.at),
    age: columns.indexes(cells.age),
    value: columns.numbers(cells.value),
  };
}

/** For each edge, the mean age at the range's end of what was born in the step before it. */
function agesAt(grid: Grid, range: Range): Float64Array {
  const ageOf = (_: unknown, born: number) =>
    timeOf(grid, range.to) - (timeOf(grid, born - 1) + timeOf(grid, born)) / 2;
  return Float64Array.from({ length: grid.steps + 1 }, ageOf);
}

function recorded(data: RecordedMetric, report: RecordingReport, stacks: Stacks, columns: Columns): Metric {
  const { grid, culprits } = report;
  const cells = once(() => readCells(data, columns));
  const objects = once(() => columns.numbers(data.cells.milliObjects));
  const ownStacks = once(() => readStacks(data, stacks, columns));
  const older = once(() => {
    const some = columns.indexes(culprits.older);
    return stacks.byStack(some, new Int32Array(some.length).fill(1), 0);
  });
  const special = culprits.byMetric[data.name];
  return {
    ...data,
    stacks: ownStacks,
    culprits: once(() => new Culprits(stacks, special ? [culprits.common, special] : [culprits.common], columns)),
    samples(range, countsObjects, visit) {
      const { labels, isEstimate, ends, at, age, value } = cells();
      const stack = ownStacks();
      const isOlder = older();
      const milliObjects = countsObjects ? objects() : null;
      const firstBorn = (range.from ?? -1) + 1;
      const lastEdge = range.to;
      const ages = agesAt(grid, range);
      const sample = new Sample();
      for (let index = 0, cell = 0; index < stack.length; index++) {
        sample.value = sample.milliObjects = sample.dated = sample.byteSeconds = 0;
        for (const end = ends[index] ?? 0; cell < end; cell++) {
          const edge = at[cell] ?? 0;
          const born = edge - (age[cell] ?? 0);
          if (edge > lastEdge || born < firstBorn) continue;
          const change = value[cell] ?? 0;
          sample.value += change;
          if (milliObjects) sample.milliObjects += milliObjects[cell] ?? 0;
          if (born === 0) continue;
          sample.dated += change;
          sample.byteSeconds += change * (ages[born] ?? 0);
        }
        if (sample.value <= 0) continue;
        sample.index = index;
        sample.stack = stack[index] ?? 0;
        sample.labels = labels[index] ?? 0;
        sample.estimates = isEstimate[index] ?? 0;
        sample.isOlder = isOlder[sample.stack] === 1;
        visit(sample);
      }
    },
    births(range, indexes) {
      const { ends, at, age, value } = cells();
      const births = new Float64Array(grid.steps + 1);
      for (const index of indexes) {
        for (let cell = ends[index - 1] ?? 0; cell < (ends[index] ?? 0); cell++) {
          const born = (at[cell] ?? 0) - (age[cell] ?? 0);
          if ((at[cell] ?? 0) <= range.to) births[born] = (births[born] ?? 0) + (value[cell] ?? 0);
        }
      }
      return births;
    },
  };
}

/** The exact peak is known only for the whole recording. In a later range it is the highest edge of malloc-live. */
function peak(data: RecordedMetric, exact: Metric, live: Metric | undefined, grid: Grid): Metric {
  return {
    ...data,
    stacks: once(() => Int32Array.from([...exact.stacks(), ...(live?.stacks() ?? [])])),
    culprits: () => exact.culprits(),
    samples(range, countsObjects, visit) {
      const from = timeOf(grid, range.from);
      const steps = (data.peaks ?? []).filter((step) => step.edge <= range.to);
      if ((steps.at(-1)?.peakTime ?? Infinity) >= from) {
        exact.samples({ from: null, to: range.to }, countsObjects, visit);
        return;
      }
      const highest = steps.filter((step) => step.time >= from).sort((one, other) => one.live - other.live);
      live?.samples({ from: null, to: highest.at(-1)?.edge ?? range.to }, countsObjects, visit);
    },
  };
}

export function recordedMetrics(report: RecordingReport, stacks: Stacks, columns: Columns): Metric[] {
  const plain = report.metrics.map((data) => ({ data, metric: recorded(data, report, stacks, columns) }));
  const live = plain.find(({ data }) => data.name === "malloc-live")?.metric;
  return plain.map(({ data, metric }) => (data.peaks ? peak(data, metric, live, report.grid) : metric));
}

function compared(data: ComparedMetric, stacks: Stacks, columns: Columns): Metric {
  const ownStacks = once(() => readStacks(data, stacks, columns));
  const pairs = once(() => ({
    labels: columns.indexes(data.samples.labels),
    before: columns.numbers(data.samples.before),
    after: columns.numbers(data.samples.after),
    milliObjects: columns.numbers(data.samples.milliObjects),
    milliDeviation: columns.numbers(data.samples.milliDeviation),
    isNoise: columns.indexes(data.samples.isNoise),
  }));
  return {
    ...data,
    stacks: ownStacks,
    culprits: once(() => new Culprits(stacks, [data.culprits], columns)),
    samples(_range, _countsObjects, visit) {
      const { labels, before, after, milliObjects, milliDeviation, isNoise } = pairs();
      const sample = new Sample();
      ownStacks().forEach((stack, index) => {
        sample.stack = stack;
        sample.labels = labels[index] ?? 0;
        sample.before = before[index] ?? 0;
        sample.value = after[index] ?? 0;
        sample.milliObjects = milliObjects[index] ?? 0;
        sample.noiseSquared = ((data.threshold * (milliDeviation[index] ?? 0)) / 1000) ** 2;
        sample.isNoise = isNoise[index] === 1;
        visit(sample);
      });
    },
  };
}

export const comparedMetrics = (report: DiffReport, stacks: Stacks, columns: Columns): Metric[] =>
  report.metrics.map((data) => compared(data, stacks, columns));
