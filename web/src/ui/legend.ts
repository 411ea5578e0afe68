// What the flame graph's colours and figures mean.

import type { Explorer } from "../model/explorer";
import { KINDS, type Kind } from "../model/stacks";
import type { Sum } from "../model/sum";
import { type Box, ROOT } from "../model/layout";
import { h, swatch } from "./dom";
import { age, amount, percent, plural, unitOf } from "./format";

export const KIND_NAMES: Record<Kind, string> = {
  user: "your code",
  framework: "framework",
  runtime: "runtime",
  native: "native",
  kernel: "kernel",
  "own-data": "your type or field",
  data: "type or event",
  note: "note",
  group: "group",
};

/** The colours that are in `rows`. */
export function legend({ stacks, isDiff }: Explorer, rows: Box[][]): HTMLElement[] {
  const key = (colour: string, text: string) => h("span", {}, swatch(colour), text);
  if (isDiff) return [key("grew-fill", "grew"), key("note", "the same, or within noise"), key("shrank-fill", "shrank")];
  const kinds = new Set(rows.flat().map(({ fn }) => fn !== ROOT && stacks.kind(fn)));
  return KINDS.filter((kind) => kinds.has(kind)).map((kind) => key(kind, KIND_NAMES[kind]));
}

export function figures(explorer: Explorer, sum: Sum): string {
  const { isDiff } = explorer;
  const { metric, total } = explorer.profile();
  const { objects } = sum;
  const value = amount(metric, sum, isDiff);
  const unit = unitOf(metric);
  const isNoise = sum.change !== sum.realChange && sum.change !== total.change;
  if (isDiff)
    return `${value}, from ${unit(sum.before)} to ${unit(sum.value)}${isNoise ? ", within sampling noise" : ""}`;
  const parts = [
    `${value} (${percent(sum.value, total.value)})`,
    objects > 0 && !metric.isCount && plural(objects, metric.noun),
    metric.hasAges &&
      sum.value > 0 &&
      (sum.age < Infinity ? `mean age ${age(sum.age)}` : "mostly from before the attach"),
  ];
  return parts.filter(Boolean).join(" \u00b7 ");
}
