// A metric's samples within a range. This follows `View::rows` in userspace/analysis, and tests compare the two.

import type { ReadColumn } from "../data/load";
import type { Column, ComparedMetric, DiffReport, MetricInfo, RecordedMetric, RecordingReport } from "../data/report";
import { type Range, timeOf } from "./range";
import { Sum } from "./sum";

/** One stack with one set of labels. */
export class Sample extends Sum {
  /** In a diff, whether its change is real neither alone nor as a part of its culprit's. */
  isNoise = false;
  index = 0;
  stack = 0;
  labels = 0;
}

export interface Metric extends MetricInfo {
  /** A diff's answer in one sentence. */
  headline?: string;
  /** Calls `visit` for each sample that has anything, with one object that is used again for the next. */
  samples(range: Range, visit: (sample: Sample) => void): void;
  /** What these samples have, by the edge that ends the step in which it was born. */
  births?(range: Range, indexes: number[]): Float64Array;
}

function once<Value>(make: () => Value): () => Value {
  let value: Value | undefined;
  return () => (value ??= make());
}

function readAll<Name extends string>(columns: Record<Name, Column>, read: ReadColumn): Record<Name, Float64Array> {
  const entries = Object.entries<Column>(columns).map(([name, column]) => [name, read(column)]);
  return Object.fromEntries(entries) as Record<Name, Float64Array>;
}

function recorded(data: RecordedMetric, { grid }: RecordingReport, read: ReadColumn): Metric {
  const columns = once(() => {
    const samples = readAll(data.samples, read);
    let end = 0;
    return { ...samples, ...readAll(data.cells, read), ends: samples.cells.map((count) => (end += count)) };
  });
  return {
    ...data,
    samples(range, visit) {
      const { stack, labels, isEstimate, ends, at, age, value, milliObjects } = columns();
      const [firstBorn, now] = [(range.from ?? -1) + 1, timeOf(grid, range.to)];
      const ageOf = (_: unknown, born: number) => now - (timeOf(grid, born - 1) + timeOf(grid, born)) / 2;
      const [ages, sample] = [Float64Array.from({ length: grid.steps + 1 }, ageOf), new Sample()];
      for (let index = 0, cell = 0; index < stack.length; index++) {
        let [bytes, objects, dated, byteSeconds] = [0, 0, 0, 0];
        for (const end = ends[index] ?? 0; cell < end; cell++) {
          const edge = at[cell] ?? 0;
          const born = edge - (age[cell] ?? 0);
          if (edge > range.to || born < firstBorn) continue;
          const change = value[cell] ?? 0;
          bytes += change;
          objects += milliObjects[cell] ?? 0;
          if (born === 0) continue;
          dated += change;
          byteSeconds += change * (ages[born] ?? 0);
        }
        if (bytes <= 0) continue;
        sample.index = index;
        sample.stack = stack[index] ?? 0;
        sample.labels = labels[index] ?? 0;
        sample.value = bytes;
        sample.objects = objects / 1000;
        sample.dated = dated;
        sample.byteSeconds = byteSeconds;
        sample.isEstimate = isEstimate[index] === 1;
        visit(sample);
      }
    },
    births(range, indexes) {
      const { ends, at, age, value } = columns();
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
function peak(data: RecordedMetric, exact: Metric, live: Metric | undefined, { grid }: RecordingReport): Metric {
  return {
    ...data,
    samples(range, visit) {
      const from = timeOf(grid, range.from);
      const steps = (data.peaks ?? []).filter((step) => step.edge <= range.to);
      if ((steps.at(-1)?.peakTime ?? Infinity) >= from) {
        exact.samples({ from: null, to: range.to }, visit);
        return;
      }
      const highest = steps.filter((step) => step.time >= from).sort((one, other) => one.live - other.live);
      live?.samples({ from: null, to: highest.at(-1)?.edge ?? range.to }, visit);
    },
  };
}

export function recordedMetrics(report: RecordingReport, read: ReadColumn): Metric[] {
  const plain = report.metrics.map((data) => ({ data, metric: recorded(data, report, read) }));
  const live = plain.find(({ data }) => data.name === "malloc-live")?.metric;
  return plain.map(({ data, metric }) => (data.peaks ? peak(data, metric, live, report) : metric));
}

function compared(data: ComparedMetric, read: ReadColumn): Metric {
  const columns = once(() => readAll(data.samples, read));
  return {
    ...data,
    samples(_, visit) {
      const { stack, labels, before, after, milliObjects, milliDeviation, isNoise } = columns();
      const sample = new Sample();
      stack.forEach((number, index) => {
        sample.stack = number;
        sample.labels = labels[index] ?? 0;
        sample.before = before[index] ?? 0;
        sample.value = after[index] ?? 0;
        sample.objects = (milliObjects[index] ?? 0) / 1000;
        sample.noiseSquared = ((data.threshold * (milliDeviation[index] ?? 0)) / 1000) ** 2;
        sample.isNoise = isNoise[index] === 1;
        visit(sample);
      });
    },
  };
}

export const comparedMetrics = (report: DiffReport, read: ReadColumn): Metric[] =>
  report.metrics.map((data) => compared(data, read));
