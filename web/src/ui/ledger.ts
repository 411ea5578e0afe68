// Where the memory is, as a table that is also the chart's legend.

import { HOLDING_FIELDS } from "../data/report";
import { GENERATIONS, type History, type Layer, collectionsWithin, indexAt } from "../model/history";
import type { Holding, Holdings } from "../model/ledger";
import { type Child, h, styled, swatch } from "./dom";
import { count, percent, signed, size, time, trend } from "./format";
import { headings } from "./rows";

const TITLES = {
  resident: "resident",
  committed: "committed",
  reserved: "reserved",
  swap: "swap",
  huge: "huge pages",
  lazyFree: "lazy free",
  hugetlb: "hugetlb",
};

export const number = (value: number) => h("td", { class: "number", "data-value": value }, size(value));
export const change = (value: number) =>
  h("td", { class: `number ${trend(value)}`, "data-value": value }, signed(value, size));

const row = (...cells: Child[]) => h("tr", {}, ...cells);

const table = (titles: (string | false)[], rows: HTMLElement[], sum: Child[]): HTMLElement =>
  h("table", {}, headings(titles), h("tbody", {}, ...rows), h("tfoot", {}, row(...sum)));

const name = (text: string, hasColour = true) => h("th", { scope: "row" }, hasColour && swatch(text), text);

interface Layout {
  /** Whether there is a timeline, on which an owner can then be chosen. */
  hasChange: boolean;
  isService: boolean;
  /** The owner to point out. */
  leading: string | null;
}

export function ledgerTable({ owners, total }: Holdings, { hasChange, isService, leading }: Layout): HTMLElement {
  // A sum of several address spaces says nothing.
  const isShown = (field: string) => !isService || (field !== "committed" && field !== "reserved");
  const fields = HOLDING_FIELDS.slice(1).filter((field) => total[field] > 0 && isShown(field));
  const cells = (holding: Holding) => [
    number(holding.resident),
    hasChange && change(holding.change),
    ...fields.map((field) => number(holding[field])),
  ];
  const rows = owners.flatMap((owner) => {
    const isLeading = owner.name === leading;
    const attributes = { class: isLeading && "leading", "data-key": hasChange && owner.name };
    // Beside a timeline there is room for the parts of only one.
    const parts = isLeading || !hasChange ? owner.parts : [];
    return [
      h("tr", attributes, name(owner.name), ...cells(owner)),
      ...parts.map((part) => h("tr", { class: "part" }, name(part.name, false), ...cells(part))),
    ];
  });
  const titles = ["owner", "resident", hasChange && "change", ...fields.map((field) => TITLES[field])];
  return table(titles, rows, [name(isService ? "total" : total.name, false), ...cells(total)]);
}

export function comparisonTable(before: Holdings, after: Holdings): HTMLElement {
  const resident = ({ owners }: Holdings, owner: string) => owners.find((one) => one.name === owner)?.resident ?? 0;
  const cells = (earlier: number, later: number) => [number(earlier), number(later), change(later - earlier)];
  const names = new Set([...after.owners, ...before.owners].filter((one) => one.resident > 0).map((one) => one.name));
  const movement = (owner: string) => Math.abs(resident(after, owner) - resident(before, owner));
  const rows = [...names]
    .sort((one, other) => movement(other) - movement(one))
    .map((owner) => row(name(owner), ...cells(resident(before, owner), resident(after, owner))));
  const sum = [name(after.total.name, false), ...cells(before.total.resident, after.total.resident)];
  return table(["owner", "before", "after", "change"], rows, sum);
}

export function generationsTable({ collections }: History, from: number, to: number): HTMLElement {
  const [first, last] = [indexAt(collections.time, from), indexAt(collections.time, to)];
  const cells = (title: Child, layers: Layer[]) => {
    const at = (index: number) => layers.reduce((sum, { values }) => sum + (values[index] ?? 0), 0);
    return [title, number(at(last)), change(at(last) - at(first))];
  };
  const rows = collections.generations.map((layer) => row(...cells(name(layer.name), [layer])));
  return table(["generation", "size", "change"], rows, cells(name("GC heap", false), collections.generations));
}

/** One moment's owners side by side, in a bar that would be full at `scale` bytes. */
export function shareBar(owners: Holding[], scale: number): HTMLElement {
  const part = ({ name, resident }: Holding) =>
    styled(h("span", { title: `${name}: ${size(resident)}` }), {
      width: `${(100 * resident) / scale}%`,
      background: `var(--${name}, var(--unknown))`,
    });
  const label = owners.map(({ name, resident }) => `${name} ${percent(resident, scale)}`).join(", ");
  return h("div", { class: "shares", role: "img", "aria-label": label }, ...owners.map(part));
}

export function collectionsLine(history: History, from: number, to: number): Child {
  if (!history.followsCollections && history.collections.time.length === 0) return null;
  const { counts, longestPause, last } = collectionsWithin(history, from, to);
  if (last === undefined) return h("p", { id: "collections" }, "No GC ran.");
  const heap = history.collections.generations.reduce((sum, { values }) => sum + (values[last] ?? 0), 0);
  const each = counts.map((number, generation) => {
    const title = GENERATIONS[generation] ?? "";
    return h("span", {}, swatch(title), `${count(number)} ${title} `);
  });
  const gaps = size(history.collections.gaps[last] ?? 0);
  const rest = `longest pause ${time(longestPause)}; heap ${size(heap)} after the last, with ${gaps} of gaps`;
  return h("p", { id: "collections" }, ...each, rest);
}
