// The command that gives the numbers which the page shows.

import type { DiffReport, Pair, RecordingReport } from "../data/report";
import { rangeOptions } from "./range";
import type { State } from "./state";

/** Null where no file has these numbers. */
export type Command = (state: State) => string | null;

const shellWord = (word: string): string => (/^[\w=.,:/+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** A value that begins with a dash would pass for another option. */
const option = ([name, value]: Pair): string => `${name}${value.startsWith("-") ? "=" : " "}${shellWord(value)}`;

function line(start: string, state: State, given: Pair[], more: Pair[]): string {
  const options: Pair[] = [["--metric", state.tab], ...given];
  for (const filter of state.filters) options.push(["--where", filter.join("=")]);
  if (state.groupBy) options.push(["--group-by", state.groupBy]);
  return [start, ...[...options, ...more].map(option)].join(" ");
}

export function reportCommand({ subject, service, grid }: RecordingReport): Command {
  // The file may have other processes too.
  const pid: Pair[] = service || subject.pid === 0 ? [] : [["--pid", String(subject.pid)]];
  return (state) => {
    // `explain` keeps no recording.
    if (subject.isSnapshot && state.tab !== "gc-live") return null;
    // The text only sums up what is from before the attach.
    const format: Pair[] = state.hasOlder && !subject.isSnapshot ? [["--format", "folded"]] : [];
    return line(
      "memsampler report FILE",
      state,
      [...rangeOptions(grid, state.range), ...subject.filters],
      [...pid, ...format],
    );
  };
}

export const diffCommand =
  ({ sides, range }: DiffReport): Command =>
  (state) =>
    line("memsampler diff BEFORE AFTER", state, [...range, ...sides[1].subject.filters], []);
