// One stack: the frames around its culprit, which unfold to all.

import type { Stacks } from "../model/stacks";
import { copyButton } from "./clipboard";
import { type Child, h, swatch } from "./dom";
import { stackText } from "./ticket";

/** How many of the culprit's callers and callees show at first. */
const NEIGHBOURS = 2;

/** `culprit` is the part of the stack that ends in its culprit. */
function gist(stacks: Stacks, stack: number, culprit: number): Child[] {
  const chain = stacks.chain(stack).reverse();
  const place = chain.indexOf(culprit);
  const kindOf = (node: number) => stacks.kind(stacks.fn[node] ?? 0);
  const isStub = (node: number) => stacks.name(stacks.fn[node] ?? 0).startsWith("[");
  const callers = chain.slice(0, place).filter((node) => kindOf(node) === kindOf(culprit));
  const callees = chain.slice(place + 1).filter((node) => !isStub(node));
  const shown = new Set([...callers.slice(-NEIGHBOURS), culprit, ...callees.slice(0, NEIGHBOURS), stack]);
  const steps = chain.flatMap((node, depth): Child[] => {
    if (!shown.has(node)) return depth === 0 || shown.has(chain[depth - 1] ?? 0) ? ["\u2026"] : [];
    const fn = stacks.fn[node] ?? 0;
    const source = node === culprit && stacks.source(node);
    const tag = node === culprit ? "mark" : "span";
    return [h(tag, { title: stacks.name(fn) }, stacks.shortName(fn), source && ` at ${source}`)];
  });
  return steps.flatMap((step, index) => [index > 0 && " \u203a ", step]);
}

export function stackView(stacks: Stacks, stack: number, culprit: number): HTMLElement {
  const lines = stacks
    .frames(stack)
    .reverse()
    .map(({ fn, source }) =>
      h("li", {}, swatch(stacks.kind(fn)), stacks.name(fn), source && h("span", { class: "muted" }, ` ${source}`)),
    );
  const summary = h("summary", { title: "The whole stack" }, ...gist(stacks, stack, culprit));
  return h("details", { class: "stack" }, summary, h("ol", {}, ...lines));
}

export const copyStack = (stacks: Stacks, stack: number): HTMLElement =>
  copyButton("Copy the stack", "the stack", () => stackText(stacks, stack));
