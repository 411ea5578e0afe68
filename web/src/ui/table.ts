// The sortable table of functions.

import { type Explorer, PROFILE } from "../model/explorer";
import { type FunctionRow, functionRows } from "../model/functions";
import { highest } from "../model/history";
import type { Sum } from "../model/sum";
import type { Stacks } from "../model/stacks";
import { type Child, fill, h, swatch, withBar } from "./dom";
import { age, amount, count, percent, plural, signed, size, trend, unitOf } from "./format";

const MAX_ROWS = 200;
const BY_NAME = "frame";

interface Column {
  title: string;
  hint: string;
  value: (row: FunctionRow) => number;
  text: (row: FunctionRow) => string;
  hasBar?: boolean;
  /** The class that colours it. */
  tone?: (row: FunctionRow) => string;
}

function columnsOf({ profile, state, isDiff }: Explorer): Column[] {
  const { metric } = profile;
  const sum = (title: string, hint: string, pick: (row: FunctionRow) => Sum): Column => ({
    title,
    hint,
    value: (row) => pick(row).change,
    text: (row) => (pick(row).change === 0 ? "" : amount(metric, pick(row), isDiff)),
    hasBar: true,
    tone: (row) => (isDiff ? trend(pick(row).realChange) : ""),
  });
  const plain = (title: string, hint: string, pick: (sum: Sum) => number, write: (value: number) => string) => ({
    title,
    hint,
    value: (row: FunctionRow) => pick(row.total),
    text: (row: FunctionRow) => write(pick(row.total)),
  });
  const own = state.isFolded ? "As the culprit: the innermost frame of your code, if there is any" : "As the leaf";
  const sums = [sum("own", own, (row) => row.own), sum("total", "With all that it calls", (row) => row.total)];
  const hasObjects = !metric.isCount && profile.items.some((item) => item.objects !== 0);
  const objects = (sum: Sum) => Math.round(sum.objects);
  const more = isDiff
    ? [
        plain("before", "The total before", (sum) => sum.before, unitOf(metric)),
        plain("after", "The total after", (sum) => sum.value, unitOf(metric)),
        hasObjects && plain("count", "The change in blocks or objects", objects, (value) => signed(value, count)),
      ]
    : [
        plain(
          "share",
          "The total's share",
          (sum) => sum.value,
          (value) => percent(value, profile.total.value),
        ),
        hasObjects && plain("count", "Blocks or objects in the total", objects, count),
        hasObjects && plain("mean size", "Of those", (sum) => sum.value / (sum.objects || Infinity), size),
        metric.hasAges &&
          profile.total.dated > 0 &&
          plain("age", "A byte's mean age at the range's end", (sum) => sum.age, age),
      ];
  return [...sums, ...more.filter((column) => column !== false)];
}

/** With the namespace at the end, where a narrow column cuts it off. */
function nameFirst(stacks: Stacks, fn: number): Child[] {
  const [name, short] = [stacks.name(fn), stacks.shortName(fn)];
  const start = name.indexOf(short);
  const rest = `${name.slice(start + short.length)}${start > 1 ? ` in ${name.slice(0, start - 1)}` : ""}`;
  return [short, h("span", { class: "muted" }, rest)];
}

export class FunctionTable {
  readonly element: HTMLElement;
  private readonly head = h("tr");
  private readonly body = h("tbody");
  private readonly more = h("p", { class: "muted" });
  private rows: FunctionRow[] = [];
  private sort = { title: "own", isReversed: false };

  /** `showFirst` learns which function is at the top. */
  constructor(
    private readonly explorer: Explorer,
    private readonly showFirst: (fn: number | undefined) => void,
  ) {
    const table = h("table", { "aria-label": "Functions" }, h("thead", {}, this.head), this.body);
    this.element = h("div", { id: "functions" }, h("div", { class: "scroller" }, table), this.more);
    this.body.addEventListener("keydown", (event) => this.press(event));
    explorer.watch([...PROFILE, "isFolded"], () => {
      this.rows = functionRows(explorer.stacks, explorer.profile, explorer.state.isFolded);
    });
    explorer.watch([...PROFILE, "isFolded", "search"], () => this.render());
    explorer.watch(["selected"], () => this.markSelected());
  }

  private sorted(column: Column | undefined): FunctionRow[] {
    const { stacks, matches } = this.explorer;
    const larger = (one: number, other: number) => Math.abs(other) - Math.abs(one) || 0;
    const names = column ? [] : stacks.names.map((_, fn) => stacks.shortName(fn));
    const byName = (one: string, other: string) => (one < other ? -1 : 1);
    const order = (one: FunctionRow, other: FunctionRow) =>
      column
        ? larger(column.value(one), column.value(other)) || larger(one.total.change, other.total.change)
        : byName(names[one.fn] ?? "", names[other.fn] ?? "");
    const rows = this.rows.filter(({ fn }) => matches?.[fn] ?? true).sort(order);
    const isGroup = ({ fn }: FunctionRow) => Number(stacks.kind(fn) === "group");
    if (this.sort.isReversed) rows.reverse();
    return rows.sort((one, other) => isGroup(other) - isGroup(one));
  }

  private heading(title: string, hint?: string): HTMLElement {
    const click = () => {
      this.sort = { title, isReversed: this.sort.title === title && !this.sort.isReversed };
      this.render();
      this.head.querySelector<HTMLElement>("[aria-sort] button")?.focus();
    };
    const direction = (title === BY_NAME) === this.sort.isReversed ? "descending" : "ascending";
    const attributes = { scope: "col", class: title !== BY_NAME && "number", "data-column": title };
    const button = h("button", { click, title: hint }, title);
    return h("th", { ...attributes, "aria-sort": this.sort.title === title && direction }, button);
  }

  private render() {
    const { explorer } = this;
    const columns = columnsOf(explorer);
    const column = columns.find(({ title }) => title === this.sort.title);
    if (!column && this.sort.title !== BY_NAME) this.sort = { title: "own", isReversed: false };
    const rows = this.sorted(this.sort.title === BY_NAME ? undefined : (column ?? columns[0]));
    const scale = highest(this.rows.map((row) => Math.abs(row.total.change)));
    const cell = (row: FunctionRow, { value, text, hasBar, tone }: Column) => {
      const style = `number ${tone?.(row) ?? ""}`;
      const element = h("td", { class: style, "data-value": value(row) }, text(row));
      return hasBar ? withBar(element, value(row) / scale) : element;
    };
    const line = (row: FunctionRow) => {
      const name = explorer.stacks.name(row.fn);
      return h(
        "tr",
        { "data-function": row.fn, focus: () => explorer.set({ selected: row.fn }) },
        h(
          "th",
          { scope: "row", title: name },
          swatch(explorer.stacks.kind(row.fn)),
          ...nameFirst(explorer.stacks, row.fn),
        ),
        ...columns.map((column) => cell(row, column)),
      );
    };
    fill(this.head, this.heading(BY_NAME), ...columns.map(({ title, hint }) => this.heading(title, hint)));
    fill(this.body, ...rows.slice(0, MAX_ROWS).map(line));
    const all = plural(rows.length, "frame");
    this.more.textContent =
      rows.length > MAX_ROWS ? `The first ${MAX_ROWS} of ${all}. Search or sort for others.` : all;
    this.markSelected();
    this.showFirst(rows[0]?.fn);
  }

  /** The table is one stop for Tab, and arrow keys move within it. */
  private markSelected() {
    const lines = [...this.body.rows];
    const selected = lines.find((line) => Number(line.dataset.function) === this.explorer.state.selected);
    for (const line of lines) {
      line.ariaCurrent = line === selected ? "true" : null;
      line.tabIndex = line === (selected ?? lines[0]) ? 0 : -1;
    }
  }

  private press(event: KeyboardEvent) {
    if (!(event.target instanceof Element)) return;
    const { previousElementSibling, nextElementSibling } = event.target;
    const next = { ArrowUp: previousElementSibling, ArrowDown: nextElementSibling }[event.key];
    if (!(next instanceof HTMLElement)) return;
    event.preventDefault();
    next.focus();
  }
}
