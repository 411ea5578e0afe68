// The state as the fragment of the page's address. It names things by what they are called, so that a link also fits a
// page that was written again. Whoever made a link may be hostile: a value counts only if the page has such a thing.

import type { ContentsData } from "../data/contents";
import type { Grid, Pair } from "../data/report";
import { once } from "./memo";
import { MODULE } from "./profile";
import { snap, timeOf } from "./range";
import type { Stacks } from "./stacks";
import { type State, type Zoom, zoomOnGroup } from "./state";

/** A longer fragment is not read at all. */
const MAX_LENGTH = 65_536;
const MAX_SEARCH = 1000;

/** What there is to choose from. */
export interface Choices {
  tabs: string[];
  /** Null without a timeline. */
  grid: Grid | null;
  series: string[];
  labels: Pair[];
  stacks: Stacks;
  contents: ContentsData | null;
}

interface Parameter {
  name: string;
  write(state: State): string[];
  /** Returns null for a value that does not fit. `state` has the parameters before this one. */
  read(value: string, state: State): Partial<State> | null;
}

/** FNV-1a, which keeps a link to a deep stack short. */
function digest(...texts: string[]): string {
  const text = texts.join("\n");
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return (hash >>> 0).toString(36);
}

function oneOf(name: string, key: "tab" | "series" | "groupBy" | "owner", values: string[]): Parameter {
  return { name, write: (state) => [state[key]], read: (value) => (values.includes(value) ? { [key]: value } : null) };
}

function flag(name: string, key: "isInverted" | "isFolded" | "hasOlder" | "isBySize" | "listsAll"): Parameter {
  return {
    name,
    write: (state) => [state[key] ? "1" : "0"],
    read: (value) => (value === "0" || value === "1" ? { [key]: value === "1" } : null),
  };
}

function numbered(key: "type" | "holder", names: () => string[]): Parameter {
  const known = once(names);
  return {
    name: key,
    write: (state) => (state[key] === null ? [] : [known()[state[key]] ?? ""]),
    read: (value) => (known().includes(value) ? { [key]: known().indexOf(value) } : null),
  };
}

function rangeParameters(grid: Grid | null): Parameter[] {
  const seconds = (value: string) => (/^\d{1,12}(\.\d{1,20})?$/.test(value) ? Number(value) : NaN);
  const write = (edge: number | null) => (grid && edge !== null ? [String(timeOf(grid, edge))] : []);
  return [
    {
      name: "to",
      write: ({ range }) => write(range.to),
      read: (value) => (grid && seconds(value) > grid.start ? { range: snap(grid, null, seconds(value)) } : null),
    },
    {
      name: "from",
      write: ({ range }) => write(range.from),
      read(value, { range }) {
        const fits = grid && seconds(value) < timeOf(grid, range.to);
        return fits ? { range: snap(grid, seconds(value), timeOf(grid, range.to)) } : null;
      },
    },
  ];
}

function filterParameter(labels: Pair[]): Parameter {
  return {
    name: "where",
    write: ({ filters }) => filters.map((filter) => filter.join("=")),
    read(value, { filters }) {
      const label = labels.find((one) => one.join("=") === value);
      return label ? { filters: [...filters.filter(([key]) => key !== label[0]), label] } : null;
    },
  };
}

/** Scripts may have functions of one name in several files. */
function functionDigests(stacks: Stacks): string[] {
  const files: string[] = [];
  stacks.places.fn.forEach((fn, place) => (files[fn] ??= stacks.files[stacks.places.file[place] ?? 0] ?? ""));
  return stacks.names.map((name, fn) =>
    stacks.kind(fn) === "group" ? "" : digest(name, stacks.kind(fn), files[fn] ?? ""),
  );
}

/** Such as `zoom=root.folded.1x9k2.ab73c`, and `in=[thread=worker]` for the group. */
function zoomParameters(stacks: Stacks): Parameter[] {
  const digests = once(() => functionDigests(stacks));
  const functions = once(() => new Map(digests().map((text, fn) => [text, fn])));
  const starts: Zoom["start"][] = ["root", "leaf", "anywhere"];
  const words = ({ start, isFolded, path }: Zoom) => [
    start,
    isFolded ? "folded" : "whole",
    ...path.map((fn) => digests()[fn]),
  ];
  return [
    {
      name: "zoom",
      write: ({ zoom }) => (zoom?.path.length ? [words(zoom).join(".")] : []),
      read(value) {
        const [first, folding, ...steps] = value.split(".");
        const start = starts.find((one) => one === first);
        const path = steps.flatMap((step) => (step ? (functions().get(step) ?? []) : []));
        const fits =
          start && path.length > 0 && path.length === steps.length && (start !== "anywhere" || path.length === 1);
        return fits ? { zoom: { group: null, path, start, isFolded: folding === "folded" } } : null;
      },
    },
    {
      name: "in",
      write: ({ zoom }) => (zoom?.group ? [zoom.group] : []),
      // It is only ever compared with the groups that there are.
      read: (group, { zoom }) => ({ zoom: zoom ? { ...zoom, group } : zoomOnGroup(group) }),
    },
  ];
}

function parametersOf({ tabs, grid, series, labels, stacks, contents }: Choices, initial: State): Parameter[] {
  const types = contents?.types ?? [];
  return [
    oneOf("view", "tab", tabs),
    ...rangeParameters(grid),
    oneOf("timeline", "series", series),
    filterParameter(labels),
    oneOf("group", "groupBy", ["", MODULE, initial.groupBy, ...new Set(labels.map(([key]) => key))]),
    {
      name: "search",
      write: ({ search }) => [search],
      read: (search) => (search.length <= MAX_SEARCH ? { search } : null),
    },
    ...zoomParameters(stacks),
    flag("invert", "isInverted"),
    flag("fold", "isFolded"),
    flag("older", "hasOlder"),
    flag("size", "isBySize"),
    flag("all", "listsAll"),
    oneOf("owner", "owner", [...new Set(types.map(({ owner }) => owner))]),
    numbered("holder", () => (contents?.holders ?? []).map(({ steps }) => digest(...steps))),
    numbered("type", () => types.map(({ owner, name }) => digest(owner, name))),
  ];
}

export class Address {
  private readonly parameters: Parameter[];

  constructor(
    choices: Choices,
    private readonly initial: State,
  ) {
    this.parameters = parametersOf(choices, initial);
  }

  /** Only what differs from how the page opens. */
  write(state: State): string {
    const fragment = new URLSearchParams();
    for (const parameter of this.parameters) {
      const values = parameter.write(state);
      if (values.join("\n") === parameter.write(this.initial).join("\n")) continue;
      for (const value of values) fragment.append(parameter.name, value);
    }
    return fragment.toString();
  }

  /** Also gives the names of the parameters that did not fit. */
  read(text: string): { state: State; misfits: string[] } {
    let state = this.initial;
    if (text.length > MAX_LENGTH) return { state, misfits: ["all of it"] };
    const fragment = new URLSearchParams(text);
    const misfits = new Set<string>();
    for (const parameter of this.parameters) {
      for (const value of fragment.getAll(parameter.name).slice(0, 32)) {
        const change = parameter.read(value, state);
        if (!change) misfits.add(parameter.name);
        state = { ...state, ...change };
      }
    }
    return { state, misfits: [...misfits] };
  }
}
