// The part of the heaps that the reader has chosen, by type.

import type { Amount, ContentsData, PathData } from "../data/contents";
import { find } from "./search";
import type { State } from "./state";

/** A type, with those of its paths that are chosen. */
export interface TypeSum extends Amount {
  index: number;
  owner: string;
  name: string;
  lost: number;
  paths: PathData[];
}

export interface Chosen {
  /** Largest first. */
  types: TypeSum[];
  total: Amount;
  /** The indexes of the holders that the search leaves. */
  holders: number[];
  isWithheld: boolean;
}

export function sumOf(amounts: Amount[]): Amount {
  const sum = { bytes: 0, blocks: 0, change: 0 };
  for (const amount of amounts) {
    sum.bytes += amount.bytes;
    sum.blocks += amount.blocks;
    sum.change += amount.change;
  }
  return sum;
}

/** A search finds a type by its name, or by any step of the path to it. */
function searchFor({ types }: ContentsData, { search, isSearchTyped }: State) {
  const text = search.trim();
  if (!text) return { isFound: () => true, isWithheld: false };
  const names = [...new Set(types.flatMap(({ name, paths }) => [name, ...paths.flatMap((path) => path.steps)]))];
  const { hits, isWithheld } = find(names, { text, isTyped: isSearchTyped });
  const found = new Set(names.filter((_, index) => hits[index]));
  return { isFound: (name: string, { steps }: PathData) => [name, ...steps].some((one) => found.has(one)), isWithheld };
}

export function choose(contents: ContentsData, state: State): Chosen {
  const { isFound, isWithheld } = searchFor(contents, state);
  const holders = new Set<number | null>();
  const types: TypeSum[] = [];
  contents.types.forEach(({ owner, name, paths: all }, index) => {
    const found = all.filter((path) => isFound(name, path));
    for (const path of found) holders.add(path.holder);
    const paths = found.filter((path) => state.holder === null || path.holder === state.holder);
    if (paths.length === 0 || (state.owner && owner !== state.owner)) return;
    const lost = sumOf(paths.filter((path) => path.isLost)).bytes;
    types.push({ index, owner, name, lost, paths, ...sumOf(paths) });
  });
  types.sort((one, other) => other.bytes - one.bytes);
  const left = [...contents.holders.keys()].filter((holder) => holders.has(holder));
  return { types, total: sumOf(types), holders: left, isWithheld };
}

/** The type that the reader chose, or else the one that grew most if that is a 50th of all, or else the largest. */
export function selectedType({ types, total }: Chosen, { type }: State): TypeSum | undefined {
  const grown = types.filter(({ change }) => change * 50 > total.bytes).sort((one, other) => other.change - one.change);
  return types.find(({ index }) => index === type) ?? grown[0] ?? types[0];
}
