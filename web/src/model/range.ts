// A part of the timeline, between two edges of the grid.

import type { Grid, Pair } from "../data/report";

export interface Range {
  /** Null takes in memory from before the recording, like a report without `--from`. */
  from: number | null;
  to: number;
}

export const wholeRange = (grid: Grid): Range => ({ from: grid.hasFrom ? 0 : null, to: grid.steps });

export const isWhole = (grid: Grid, range: Range): boolean =>
  range.from === wholeRange(grid).from && range.to === grid.steps;

export const timeOf = (grid: Grid, edge: number | null): number =>
  Math.min(grid.start + (edge ?? 0) * grid.step, grid.end);

function nearestEdge(grid: Grid, time: number): number {
  const below = Math.min(Math.max(Math.floor((time - grid.start) / grid.step), 0), grid.steps - 1);
  return time - timeOf(grid, below) < timeOf(grid, below + 1) - time ? below : below + 1;
}

/** The nearest range that holds at least one step. */
export function snap(grid: Grid, from: number | null, to: number): Range {
  const first = from === null ? wholeRange(grid).from : Math.min(nearestEdge(grid, from), grid.steps - 1);
  return { from: first, to: Math.max(nearestEdge(grid, to), (first ?? 0) + 1) };
}

/** The options of `memsampler report` that mean the same. */
export function rangeOptions(grid: Grid, range: Range): Pair[] {
  if (isWhole(grid, range) && !grid.hasFrom && !grid.hasTo) return [];
  // The command rounds to whole seconds, which must not cut off the last fraction of one.
  const to: Pair = ["--to", `${Math.ceil(timeOf(grid, range.to))}s`];
  return range.from === null ? [to] : [["--from", `${timeOf(grid, range.from)}s`], to];
}
