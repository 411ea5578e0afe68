// The panel of what the heaps hold: the treemap, the paths to one type, and the tables of types and holders.

import type { ContentsData, HolderData } from "../data/contents";
import { type Chosen, choose, selectedType } from "../model/contents";
import type { Explorer } from "../model/explorer";
import { derived } from "../model/memo";
import { CONTENTS, type Key, type Store } from "../model/state";
import { ContentsTable, type Line, type Order } from "./contents-table";
import { type Child, fill, h, prose, swatch } from "./dom";
import { type Panel, withheldSearch } from "./evidence";
import { moment, percent, signed, size } from "./format";
import { showHolders } from "./holders";
import { choosable } from "./rows";
import { Treemap } from "./treemap";

const SEARCH: Key[] = ["search", "isSearchTyped"];
const CHOICE: Key[] = [...SEARCH, "owner", "holder"];

/** Whose heaps these are, and what the change is counted from, in words. */
export interface Circumstances {
  /** Among several, the process. */
  featured: string | null;
  /** Whether the look has a place on a timeline. */
  hasTime: boolean;
  since: string;
  /** What the tables are sorted by at first. */
  order: Order;
}

/** A root without a name, such as `[thread]`, goes by what it points to as well. */
const rootOf = ({ steps }: HolderData) => steps.slice(0, steps[0]?.startsWith("[") ? 2 : 1);

function summary(contents: ContentsData, { featured, hasTime, since }: Circumstances): HTMLElement {
  const facts = [
    `${size(contents.bytes)} in the heaps${featured ? ` of ${featured}` : ""}${hasTime ? ` at ${moment(contents.time)}` : ""}`,
    contents.lost > 0 && `${size(contents.lost)} lost`,
    contents.garbage > 0 && `${size(contents.garbage)} garbage`,
    contents.unread > 0 && `${size(contents.unread)} more could not be read`,
    contents.change !== null && `${signed(contents.change, size)} since ${since}, without garbage`,
  ];
  return h("span", {}, h("strong", {}, CONTENTS), " ", facts.filter(Boolean).join(" \u00b7 "));
}

function chips(store: Store, contents: ContentsData): Child[] {
  const holder = contents.holders[store.state.holder ?? -1];
  const chip = (text: string, key: "owner" | "holder") => {
    const click = () => {
      store.set(key === "owner" ? { owner: "" } : { holder: null });
      document.querySelector<HTMLElement>("#treemap [tabindex='0']")?.focus({ preventScroll: true });
    };
    return h("button", { class: "chip", title: "Remove this filter", click }, text);
  };
  return [
    store.state.owner && chip(`only ${store.state.owner}`, "owner"),
    holder && chip(`only what ${rootOf(holder).join(" \u203a ")} holds`, "holder"),
  ];
}

const typeLines = ({ types }: Chosen): Line[] =>
  types.map((type) => ({
    key: type.index,
    title: type.name,
    name: [swatch(type.owner), type.name, type.lost > 0 && h("mark", {}, `${percent(type.lost, type.bytes)} lost`)],
    amount: type,
  }));

const holderLines = (contents: ContentsData, { holders }: Chosen): Line[] =>
  holders.flatMap((key) => {
    const holder = contents.holders[key];
    if (!holder) return [];
    const root = rootOf(holder);
    const below = holder.steps.slice(root.length);
    const end = [...(below.length > 1 ? ["\u2026"] : []), ...below.slice(-1)].map((step) => ` \u203a ${step}`);
    const name = [root.join(" \u203a "), h("span", { class: "muted" }, end.join(""))];
    return [{ key, title: holder.steps.join(" \u203a "), name, amount: holder }];
  });

export function contentsPanel(
  store: Store,
  contents: ContentsData,
  explorer: Explorer | null,
  circumstances: Circumstances,
): Panel {
  const chosen = derived<unknown[], Chosen>(
    () => CHOICE.map((key) => store.state[key]),
    () => choose(contents, store.state),
  );
  const watch = (keys: Key[], update: () => void) =>
    store.watch(["tab", ...keys], () => {
      if (store.state.tab === CONTENTS) update();
    });
  const filters = h("span", { class: "chips" });
  const scope = h("div", { class: "scope" });
  const treemap = new Treemap(store);
  const detail = h("section", { id: "paths", class: "detail scroller", "aria-label": "Who holds the selected type" });
  const order = contents.change === null ? null : circumstances.order;
  const types = new ContentsTable("types", "What it is", "type", order);
  const holders = new ContentsTable("holders", "Who holds it", "holder", order);
  choosable(types.body, true, (key, cause) => store.set({ type: Number(key) }, cause));
  choosable(holders.body, true, (key, cause) => {
    const isAgain = cause === "act" && store.state.holder === Number(key);
    store.set({ holder: isAgain ? null : Number(key), owner: "", type: null }, cause);
  });

  watch(SEARCH, () => holders.show(holderLines(contents, chosen())));
  watch(CHOICE, () => {
    const { total, isWithheld } = chosen();
    const isPart = store.state.search.trim() !== "" || store.state.owner !== "" || store.state.holder !== null;
    const part = `showing ${size(total.bytes)} (${percent(total.bytes, contents.bytes)})`;
    const mark = isPart && h("mark", { id: "chosen", "data-value": total.bytes }, part);
    fill(scope, summary(contents, circumstances), isWithheld ? withheldSearch(store) : mark);
    fill(filters, ...chips(store, contents));
    types.show(typeLines(chosen()));
    holders.mark(store.state.holder);
  });
  watch([...CHOICE, "type"], () => {
    const type = selectedType(chosen(), store.state);
    treemap.show(chosen().types, type?.index);
    types.mark(type?.index);
    showHolders(detail, type, explorer);
  });

  const growth = contents.change === null ? "" : ` The filled part has come since ${circumstances.since}.`;
  const hint = h("p", { class: "status" }, `Click a type for its holders, or an owner to zoom.${growth}`);
  const owners = [...new Set(contents.types.map(({ owner }) => owner))];
  const legend = h("div", { class: "legend" }, ...owners.map((owner) => h("span", {}, swatch(owner), owner)));
  const footer = h("div", { class: "footer" }, hint, legend);
  const notes = contents.notes.map((note) => h("p", { class: "muted hint" }, ...prose(note)));
  return {
    controls: filters,
    draw: () => treemap.draw(),
    picture: h("div", {}, scope, h("div", { class: "heaps" }, treemap.element, detail), footer, ...notes),
    tables: h("div", { class: "split halves" }, types.element, contents.holders.length > 0 && holders.element),
  };
}
