// The ledgers and collections over time. Times are seconds.

import type { Columns } from "../data/load";
import type { Column, HistoryData } from "../data/report";

export const GENERATIONS = ["gen0", "gen1", "gen2", "large", "pinned"];

export type History = ReturnType<typeof readHistory>;

/** One band of a stacked chart. Its name is also that of its colour. */
export interface Layer {
  name: string;
  values: Float64Array;
}

export function readHistory({ ledgers, collections, ...flags }: HistoryData, columns: Columns) {
  const read = (column: Column) => columns.numbers(column);
  const seconds = (column: Column) => read(column).map((nanoseconds) => nanoseconds / 1e9);
  return {
    ...flags,
    ledgers: {
      time: seconds(ledgers.time),
      cgroupUsage: read(ledgers.cgroupUsage),
      cgroupLimit: read(ledgers.cgroupLimit),
      owners: ledgers.owners.map(({ name, resident }): Layer => ({ name, values: read(resident) })),
    },
    collections: {
      time: seconds(collections.time),
      longestPause: seconds(collections.longestPause),
      gaps: read(collections.gaps),
      counts: collections.counts.map(read),
      generations: collections.sizes.map((sizes, index) => ({ name: GENERATIONS[index] ?? "", values: read(sizes) })),
    },
  };
}

/** The last entry that is no later than `time`, or else the first. */
export const indexAt = (times: Float64Array, time: number): number =>
  Math.max(
    times.findLastIndex((one) => one <= time),
    0,
  );

export const highest = (values: Iterable<number>): number =>
  [...values].reduce((one, other) => Math.max(one, other), 0);

/** From the bottom up, with what varies most on top, where it bends nothing else. */
export function residentLayers({ ledgers }: History): Layer[] {
  const swing = ({ values }: Layer) => highest(values) - values.reduce((one, other) => Math.min(one, other), Infinity);
  return ledgers.owners.filter(({ values }) => values.some(Boolean)).sort((one, other) => swing(one) - swing(other));
}

/** The collections that ended between two times. */
export function collectionsWithin({ collections }: History, from: number, to: number) {
  const indexes = [...collections.time.keys()].filter((index) => {
    const time = collections.time[index] ?? 0;
    return time >= from && time <= to;
  });
  return {
    counts: collections.counts.map((counts) => indexes.reduce((sum, index) => sum + (counts[index] ?? 0), 0)),
    longestPause: highest(indexes.map((index) => collections.longestPause[index] ?? 0)),
    last: indexes.at(-1),
  };
}
