// The sortable table of culprits, or of all functions. Choosing a row zooms the flame graph in on it.

import { type Explorer, PROFILE } from "../model/explorer";
import { type Row, culpritRows, functionRows, groupRows } from "../model/functions";
import { highest } from "../model/history";
import { derived } from "../model/memo";
import { zoomOnFunction, zoomOnGroup } from "../model/state";
import { type Child, fill, h, swatch, withBar } from "./dom";
import { firstOf } from "./format";
import { choosable, markChosen } from "./rows";
import { type Column, columnsOf } from "./table-columns";

const MAX_ROWS = 200;
const BY_NAME = "name";

export class FunctionTable {
  readonly element: HTMLElement;
  /** That of the first row. */
  firstFunction: number | undefined;
  private readonly head = h("tr");
  private readonly body = h("tbody");
  private readonly size = h("span", { class: "muted" });
  /** An empty title stands for the first column. */
  private sort = { title: "", isReversed: false };
  private readonly groups = derived(() => [this.explorer.profile()], groupRows);
  private readonly culprits = derived(() => [this.explorer.profile()], culpritRows);
  private readonly functions = derived(
    () => [this.explorer.profile()],
    (profile) => functionRows(this.explorer.stacks, profile),
  );

  constructor(private readonly explorer: Explorer) {
    const { stacks, store } = explorer;
    const table = h("table", { "aria-label": "Functions" }, h("thead", {}, this.head), this.body);
    const modes = h(
      "div",
      { class: "modes" },
      this.mode("Culprits", false),
      this.mode("All functions", true),
      this.size,
    );
    this.element = h("div", { id: "functions", class: "listing" }, modes, h("div", { class: "scroller" }, table));
    choosable(this.body, true, (key, cause) => {
      const fn = Number(key);
      store.set({ zoom: stacks.kind(fn) === "group" ? zoomOnGroup(stacks.name(fn)) : zoomOnFunction(fn) }, cause);
    });
    explorer.watch([...PROFILE, "search", "isSearchTyped", "listsAll"], () => this.render());
    explorer.watch(["zoom"], () => this.markZoomed());
  }

  /** A search may find any function. */
  private get listsFunctions(): boolean {
    return this.explorer.state.listsAll || this.explorer.matches() !== null;
  }

  private mode(text: string, listsAll: boolean): HTMLElement {
    const { explorer } = this;
    const title = listsAll ? "Every function in the stacks" : "The frames to blame, as the text report has them";
    const click = () => explorer.store.set(listsAll ? { listsAll } : { listsAll, search: "" });
    const button = h("button", { title, click }, text);
    explorer.watch(["listsAll", "search"], () => (button.ariaPressed = String(this.listsFunctions === listsAll)));
    return button;
  }

  private nameOf({ fn, stack }: Row): string {
    return stack === undefined ? this.explorer.stacks.name(fn) : this.explorer.metric.culprits().name(stack);
  }

  /** Without a column it goes by name. */
  private sorted(rows: Row[], column: Column | undefined): Row[] {
    const { stacks } = this.explorer;
    const matches = this.explorer.matches();
    const keyed = rows
      .filter(({ fn }) => matches?.functions[fn] ?? true)
      .map((row) => ({ row, value: Math.abs(column?.value(row) ?? 0), name: column ? "" : stacks.shortName(row.fn) }));
    const weight = ({ own, total }: Row) => Math.abs((own ?? total).change);
    keyed.sort(
      (one, other) =>
        other.value - one.value ||
        Number(one.name > other.name) - Number(one.name < other.name) ||
        weight(other.row) - weight(one.row),
    );
    if (this.sort.isReversed) keyed.reverse();
    return keyed.map(({ row }) => row);
  }

  private heading(title: string, isSorted: boolean, hint?: string): HTMLElement {
    const click = () => {
      this.sort = { title, isReversed: isSorted && !this.sort.isReversed };
      this.render();
      this.head.querySelector<HTMLElement>("[aria-sort] button")?.focus();
    };
    const direction = (title === BY_NAME) === this.sort.isReversed ? "descending" : "ascending";
    const attributes = { scope: "col", class: title !== BY_NAME && "number", "data-column": title };
    return h("th", { ...attributes, "aria-sort": isSorted && direction }, h("button", { click, title: hint }, title));
  }

  /** What tells a culprit from others of its name: the event that it raised, or the library that it called. */
  private distinction(stack: number): string {
    const { stacks } = this.explorer;
    const leaf = stacks.fn[stack] ?? 0;
    const module = this.explorer.metric.name === "events" ? "" : (stacks.files[stacks.blamedModule(stack)] ?? "");
    return ` \u203a ${module || stacks.name(leaf)}`;
  }

  /** With the parameters and the namespace at the end, where a narrow column cuts them off. */
  private label(row: Row, hasNamesakes: boolean): Child[] {
    const { stacks, metric } = this.explorer;
    const name = this.nameOf(row);
    const short = name === stacks.name(row.fn) ? stacks.shortName(row.fn) : name;
    const start = name.indexOf(short);
    const source = row.stack !== undefined && metric.culprits().source(row.stack);
    const namespace = start > 1 ? ` in ${name.slice(0, start - 1)}` : "";
    const distinction = row.stack !== undefined && hasNamesakes && this.distinction(row.stack);
    const rest = source ? ` ${source}` : name.slice(start + short.length);
    return [swatch(stacks.kind(row.fn)), short, h("span", { class: "muted" }, distinction, rest, namespace)];
  }

  private render() {
    const { listsFunctions } = this;
    const rows = listsFunctions ? this.functions() : this.culprits();
    const columns = columnsOf(this.explorer, rows, listsFunctions);
    const column =
      this.sort.title === BY_NAME ? undefined : (columns.find(({ title }) => title === this.sort.title) ?? columns[0]);
    const groups = this.sorted(this.groups(), column);
    const sorted = this.sorted(rows, column);
    const shown = [...groups.slice(0, MAX_ROWS), ...sorted.slice(0, MAX_ROWS)];
    const names = shown.map((row) => this.nameOf(row));
    const scale = highest(shown.map((row) => Math.abs(row.total.change)));
    const cell = (row: Row, { title, value, text, hasBar, tone }: Column) => {
      const attributes = { class: `number ${tone?.(row) ?? ""}`, "data-column": title, "data-value": value(row) };
      const element = h("td", attributes, text(row));
      return hasBar ? withBar(element, value(row) / scale) : element;
    };
    const line = (row: Row, index: number) => {
      const title = names[index] ?? "";
      const name = h(
        "th",
        { scope: "row", title },
        ...this.label(row, names.indexOf(title) !== names.lastIndexOf(title)),
      );
      return h("tr", { "data-key": row.fn }, name, ...columns.map((column) => cell(row, column)));
    };
    const headings = columns.map((one) => this.heading(one.title, one === column, one.hint));
    fill(this.head, this.heading(BY_NAME, column === undefined), ...headings);
    fill(this.body, ...shown.map(line));
    const ofGroups = groups.length > 0 ? `${firstOf(MAX_ROWS, groups.length, "group")}, and ` : "";
    this.size.textContent = ofGroups + firstOf(MAX_ROWS, sorted.length, listsFunctions ? "function" : "culprit");
    this.firstFunction = shown[0]?.fn;
    this.markZoomed();
  }

  private markZoomed() {
    const fn = this.explorer.zoomed()?.fn;
    markChosen(this.body, (key) => Number(key) === fn);
  }
}
