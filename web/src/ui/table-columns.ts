// The columns of numbers in the table of culprits or functions.

import type { Explorer } from "../model/explorer";
import type { Row } from "../model/functions";
import { Sum } from "../model/sum";
import { age, amount, count, percent, signed, size, trend, unitOf } from "./format";

export interface Column {
  title: string;
  hint: string;
  value: (row: Row) => number;
  text: (row: Row) => string;
  hasBar?: boolean;
  /** The class that colours it. */
  tone?: (row: Row) => string;
}

const NOTHING = new Sum();

function amounts({ metric, isDiff }: Explorer, listsFunctions: boolean): Column[] {
  const column = (title: string, hint: string, pick: (row: Row) => Sum): Column => ({
    title,
    hint,
    value: (row) => pick(row).change,
    text: (row) => (pick(row).change === 0 ? "" : amount(metric, pick(row), isDiff)),
    hasBar: true,
    tone: (row) => (isDiff ? trend(pick(row).realChange) : ""),
  });
  if (!listsFunctions) return [column(isDiff ? "change" : "amount", "What it is blamed for", (row) => row.total)];
  return [
    column("total", "With all that it calls", (row) => row.total),
    column("own", "As the culprit: the innermost frame of your code, if there is any", (row) => row.own ?? NOTHING),
    column("leaf", "As the innermost frame of all", (row) => row.leaf ?? NOTHING),
  ];
}

function plain(title: string, hint: string, pick: (sum: Sum) => number, write: (value: number) => string): Column {
  return { title, hint, value: (row) => pick(row.total), text: (row) => write(pick(row.total)) };
}

/** The table is sorted by the first, until the reader chooses another. */
export function columnsOf(explorer: Explorer, rows: Row[], listsFunctions: boolean): [Column, ...Column[]] {
  const { metric, total } = explorer.profile();
  const hasObjects = !metric.isCount && rows.some((row) => row.total.milliObjects !== 0);
  const objects = (sum: Sum) => sum.objects;
  const value = (sum: Sum) => sum.value;
  const meanSize = (sum: Sum) => (1000 * sum.value) / (sum.milliObjects || Infinity);
  const hasAges = metric.hasAges && total.dated > 0;
  const more = explorer.isDiff
    ? [
        plain("before", "The amount before", (sum) => sum.before, unitOf(metric)),
        plain("after", "The amount after", value, unitOf(metric)),
        hasObjects && plain("count", "The change in blocks or objects", objects, (change) => signed(change, count)),
      ]
    : [
        plain("share", "Its share of all", value, (part) => percent(part, total.value)),
        hasObjects && plain("count", "Blocks or objects", objects, count),
        hasObjects && plain("mean size", "Of those", meanSize, size),
        hasAges && plain("age", "A byte's mean age at the range's end", (sum) => sum.age, age),
      ];
  return [...amounts(explorer, listsFunctions), ...more.filter((column) => column !== false)] as [Column, ...Column[]];
}
