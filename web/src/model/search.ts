// Finds names that hold a text, or else match it as a regular expression.

import type { Stacks } from "./stacks";

/** An expression that came in a link is tried on only so much of a name, and for so many milliseconds in all. */
const UNTRUSTED_LENGTH = 400;
const UNTRUSTED_TIME = 1000;

export interface Query {
  text: string;
  /** Whether the reader typed it. One from a link may have been made to hang the page. */
  isTyped: boolean;
}

export interface Hits {
  /** For each name. */
  hits: boolean[];
  /** Whether the text was not tried as an expression, since that could take too long. */
  isWithheld: boolean;
}

/** Whether backtracking in `pattern` is bounded by a low power of a name's length. */
export function isCheap(pattern: string): boolean {
  const count = (characters: RegExp) => pattern.match(characters)?.length ?? 0;
  const repeatsGroup = /\)[*+?{]|\\[1-9k]/.test(pattern);
  return pattern.length <= 200 && !repeatsGroup && count(/[*+?{]/g) <= 2 && count(/\(/g) <= 1 && count(/\|/g) <= 8;
}

function compile(text: string): RegExp | null {
  try {
    return new RegExp(text, "i");
  } catch {
    // It is still being typed.
    return null;
  }
}

function containing(names: string[], text: string): boolean[] {
  const lower = text.toLowerCase();
  return names.map((name) => name.toLowerCase().includes(lower));
}

export function find(names: string[], { text, isTyped }: Query): Hits {
  const plain = containing(names, text);
  const pattern = plain.includes(true) || !/[\\^$.*+?()[\]{}|]/.test(text) ? null : compile(text);
  if (!pattern) return { hits: plain, isWithheld: false };
  if (isTyped) return { hits: names.map((name) => pattern.test(name)), isWithheld: false };
  if (!isCheap(text)) return { hits: plain, isWithheld: true };
  const deadline = performance.now() + UNTRUSTED_TIME;
  const hits = [];
  for (const name of names) {
    if (hits.length % 16 === 15 && performance.now() > deadline) return { hits: plain, isWithheld: true };
    hits.push(pattern.test(name.slice(0, UNTRUSTED_LENGTH)));
  }
  return { hits, isWithheld: false };
}

export interface Matches {
  /** For each function, whether it matches or has a line that does. */
  functions: boolean[];
  /** For each stack, 1 if it has a frame that matches. */
  stacks: Uint8Array;
  isWithheld: boolean;
}

/** The file and the line in a text such as `/src/Cart.cs:12`. The page knows files only by their last part. */
function findSource(files: string[], text: string): { files: boolean[]; line: number } | null {
  const [name, line = "0", ...rest] = (text.split(/[/\\]/).at(-1) ?? "").split(":");
  const hits = files.map((file) => file !== "" && file.toLowerCase() === name?.toLowerCase());
  return hits.includes(true) && rest.length === 0 && /^\d*$/.test(line) ? { files: hits, line: Number(line) } : null;
}

/** A frame matches by its name, its library or its source file, as for `--focus`. */
export function findFrames(stacks: Stacks, query: Query): Matches {
  const { names, places } = stacks;
  const { hits, isWithheld } = find([...names, ...stacks.files], query);
  const source = hits.includes(true) ? null : findSource(stacks.files, query.text);
  // A frame without a file or a library has the empty name for it, which an expression may match.
  const files = source?.files ?? stacks.files.map((file, index) => file !== "" && hits[names.length + index] === true);
  const byName = names.map((_, fn) => hits[fn] === true || files[stacks.modules[fn] ?? -1] === true);
  const functions = byName.slice();
  const byPlace = Array.from(places.fn, (fn, place) => {
    // The frames of a diff have files, and no lines.
    const isOnLine = !source?.line || !places.line[place] || places.line[place] === source.line;
    const isHit = files[places.file[place] ?? -1] === true && isOnLine;
    functions[fn] ||= isHit;
    return isHit;
  });
  const isHit = (stack: number) => byName[stacks.fn[stack] ?? 0] === true || byPlace[stacks.place[stack] ?? 0] === true;
  return { functions, stacks: stacks.below(isHit), isWithheld };
}
