// A table of types or of holders, which can be sorted by size or by change.

import type { Amount } from "../data/contents";
import { type Child, card, fill, h, withBar } from "./dom";
import { count, firstOf, size } from "./format";
import { change } from "./ledger";
import { markChosen } from "./rows";

const MAX_ROWS = 200;

export type Order = "size" | "change";

export interface Line {
  key: number;
  title: string;
  name: Child[];
  amount: Amount;
}

export class ContentsTable {
  readonly element: HTMLElement;
  readonly body = h("tbody");
  private readonly length = h("span", { class: "muted" });
  private readonly headings = new Map<Order, HTMLElement>();
  private lines: Line[] = [];
  private chosen: number | null | undefined;

  /** Without an `order` there are no changes, and it goes by size. */
  constructor(
    id: string,
    title: string,
    private readonly noun: string,
    private order: Order | null,
  ) {
    const head = h(
      "tr",
      {},
      h("th", { scope: "col" }, noun),
      this.heading("size"),
      order && this.heading("change"),
      h("th", { scope: "col", class: "number", "data-column": "count" }, "count"),
    );
    const table = h("table", { "aria-label": title }, h("thead", {}, head), this.body);
    const caption = h("div", { class: "modes" }, h("h2", {}, title), this.length);
    this.element = card(id, null, h("div", { class: "listing" }, caption, h("div", { class: "scroller" }, table)));
  }

  private heading(order: Order): HTMLElement {
    const click = () => {
      this.order = order;
      this.show(this.lines);
    };
    const label = this.order ? h("button", { click }, order) : order;
    const heading = h("th", { scope: "col", class: "number", "data-column": order }, label);
    this.headings.set(order, heading);
    return heading;
  }

  private row({ key, title, name, amount }: Line, scale: number): HTMLElement {
    return h(
      "tr",
      { "data-key": key },
      h("th", { scope: "row", title }, ...name),
      withBar(h("td", { class: "number", "data-value": amount.bytes }, size(amount.bytes)), amount.bytes / scale),
      this.order && change(amount.change),
      h("td", { class: "number", "data-column": "count", "data-value": amount.blocks }, count(amount.blocks)),
    );
  }

  show(lines: Line[]): void {
    this.lines = lines;
    const weight = ({ amount }: Line) => (this.order === "change" ? Math.abs(amount.change) : amount.bytes);
    const shown = lines.toSorted((one, other) => weight(other) - weight(one)).slice(0, MAX_ROWS);
    const scale = Math.max(...shown.map(({ amount }) => amount.bytes));
    fill(this.body, ...shown.map((line) => this.row(line, scale)));
    this.length.textContent = firstOf(MAX_ROWS, lines.length, this.noun);
    for (const [order, heading] of this.headings) heading.ariaSort = order === this.order ? "descending" : null;
    this.mark(this.chosen);
  }

  mark(key: number | null | undefined): void {
    this.chosen = key;
    markChosen(this.body, (other) => Number(other) === key);
  }
}
