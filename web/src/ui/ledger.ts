// Where the memory is, as a table that is also the chart's legend.

import { HOLDING_FIELDS, type HoldingField } from "../data/report";
import { GENERATIONS, type History, type Layer, collectionsWithin, indexAt } from "../model/history";
import { type Child, h, styled, swatch } from "./dom";
import { count, percent, signed, size, time, trend } from "./format";

/** Owners that are and were smaller are named in one line. */
const NEGLIGIBLE = 256 << 10;
const TITLES = {
  resident: "resident",
  committed: "committed",
  reserved: "reserved",
  swap: "swap",
  huge: "huge pages",
  lazyFree: "lazy free",
  hugetlb: "hugetlb",
};

export type Holding = { name: string; before: number } & Record<HoldingField, number>;

const footprint = (holding: Holding) => holding.resident + holding.swap + holding.hugetlb;
export const number = (value: number) => h("td", { class: "number", "data-value": value }, size(value));
export const change = (value: number) =>
  h("td", { class: `number ${trend(value)}`, "data-value": value }, signed(value, size));

function table(titles: string[], rows: Child[][], sum: Child[]): HTMLElement {
  const head = titles.map((title, index) => h("th", { scope: "col", class: index > 0 && "number" }, title));
  const body = rows.map((cells) => h("tr", {}, ...cells));
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, ...head)),
    h("tbody", {}, ...body),
    h("tfoot", {}, h("tr", {}, ...sum)),
  );
}

const name = (text: string, hasColour = true) => h("th", { scope: "row" }, hasColour && swatch(text), text);

/** The owners at `to`, largest first, and then their sum. */
export function holdings({ ledgers }: History, from: number, to: number): [Holding[], Holding] {
  const [first, last] = [indexAt(ledgers.time, from), indexAt(ledgers.time, to)];
  const make = (name: string, before: number, get: (field: HoldingField) => number) =>
    ({ name, before, ...Object.fromEntries(HOLDING_FIELDS.map((field) => [field, get(field)])) }) as Holding;
  const owners = ledgers.owners.map((one) =>
    make(one.name, one.resident[first] ?? 0, (field) => one[field][last] ?? 0),
  );
  const sum = make("RSS", ledgers.rss[first] ?? 0, (field) => owners.reduce((all, owner) => all + owner[field], 0));
  owners.sort((one, other) => footprint(other) - footprint(one));
  return [owners, { ...sum, resident: ledgers.rss[last] ?? 0 }];
}

export function ledgerTable([owners, sum]: [Holding[], Holding], hasChange: boolean): HTMLElement {
  const fields = HOLDING_FIELDS.slice(1).filter((field) => sum[field] > 0);
  const cells = (holding: Holding) => [
    name(holding.name, holding !== sum),
    number(holding.resident),
    hasChange && change(holding.resident - holding.before),
    ...fields.map((field) => number(holding[field])),
  ];
  const least = Math.max(Math.min(NEGLIGIBLE, sum.resident / 100), 1);
  const matters = (one: Holding) => Math.max(footprint(one), one.before) >= least || one.committed > sum.committed / 20;
  const titles = ["owner", "resident", ...(hasChange ? ["change"] : []), ...fields.map((field) => TITLES[field])];
  return table(titles, owners.filter(matters).map(cells), cells(sum));
}

/** For two recordings, whose `before` is the earlier one's resident memory. */
export function comparisonTable([owners, sum]: [Holding[], Holding]): HTMLElement {
  const cells = (holding: Holding) => [
    name(holding.name, holding !== sum),
    number(holding.before),
    number(holding.resident),
    change(holding.resident - holding.before),
  ];
  return table(["owner", "before", "after", "change"], owners.map(cells), cells(sum));
}

export function generationsTable({ collections }: History, from: number, to: number): HTMLElement {
  const [first, last] = [indexAt(collections.time, from), indexAt(collections.time, to)];
  const cells = (title: Child, layers: Layer[]) => {
    const at = (index: number) => layers.reduce((sum, { values }) => sum + (values[index] ?? 0), 0);
    return [title, number(at(last)), change(at(last) - at(first))];
  };
  const rows = collections.generations.map((layer) => cells(name(layer.name), [layer]));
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
