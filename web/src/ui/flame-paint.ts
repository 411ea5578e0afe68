// Paints the rows of a flame graph that are in sight.

import type { Explorer } from "../model/explorer";
import { type Box, ROOT, type TreeNode } from "../model/tree";
import { amount } from "./format";
import { colour, font } from "./theme";

export const ROW = 21;
const PADDING = 6;
/** Enough for `~99.9 MiB` and a gap. */
const VALUE_ROOM = 76;

export interface Scene {
  rows: Box[][];
  zoom: TreeNode;
  /** The node that the pointer or the keyboard is on. */
  current: TreeNode | null;
  scroll: number;
}

export const nameOf = ({ stacks }: Explorer, node: TreeNode): string =>
  node.fn === ROOT ? "all" : stacks.name(node.fn);

function cut(context: CanvasRenderingContext2D, text: string, room: number): string {
  let length = text.length;
  for (let shown = text; length > 1; shown = `${text.slice(0, length)}\u2026`) {
    const { width } = context.measureText(shown);
    if (width <= room) return shown;
    length = Math.min(Math.floor((length * room) / width), length - 1);
  }
  return "";
}

function label(context: CanvasRenderingContext2D, explorer: Explorer, { node, left, width }: Box, middle: number) {
  const widthOf = (text: string) => context.measureText(text).width;
  const [name, room] = [nameOf(explorer, node), width - 2 * PADDING];
  const roomBeside = room - VALUE_ROOM;
  const short = node.fn === ROOT || widthOf(name) <= roomBeside ? name : explorer.stacks.shortName(node.fn);
  context.fillText(cut(context, short, room), left + PADDING, middle);
  if (widthOf(short) > roomBeside) return;
  const value = amount(explorer.state.metric, node.sum, explorer.isDiff);
  context.globalAlpha *= 0.72;
  context.fillText(value, left + width - PADDING - widthOf(value), middle);
}

/** Fills the current path, and returns the colour for text on it. */
function fillBox(context: CanvasRenderingContext2D, explorer: Explorer, node: TreeNode): string {
  const ownKind = node.fn === ROOT ? "note" : explorer.stacks.kind(node.fn);
  const kind = explorer.matches?.[node.fn] ? "match" : ownKind;
  context.fillStyle = colour(explorer.isDiff ? "note" : kind);
  context.fill();
  if (!explorer.isDiff) return colour(kind === "user" ? "on-user" : "ink");
  const { sum } = node;
  if (sum.realChange !== 0 && node.fn !== ROOT) {
    const alpha = context.globalAlpha;
    context.globalAlpha *= 0.15 + (0.85 * Math.abs(sum.change)) / Math.max(sum.value, sum.before);
    context.fillStyle = colour(sum.change > 0 ? "grew-fill" : "shrank-fill");
    context.fill();
    context.globalAlpha = alpha;
  }
  return colour("ink");
}

/** A gap would say that the caller itself holds the memory. */
function hatch(context: CanvasRenderingContext2D, { left, width }: { left: number; width: number }, top: number) {
  context.globalAlpha = 1;
  context.fillStyle = colour("note");
  for (let x = Math.round(left); x < left + width - 1; x += 2) context.fillRect(x, top, 1, ROW - 1);
}

export function paint(canvas: HTMLCanvasElement, explorer: Explorer, { rows, zoom, current, scroll }: Scene): void {
  const context = canvas.getContext("2d");
  if (!context) return;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = font(12);
  context.textBaseline = "middle";
  context.lineWidth = 1.5;
  context.strokeStyle = colour("ink");
  const { matches } = explorer;
  for (const box of rows
    .slice(Math.max(Math.floor(scroll / ROW) - 1, 0), Math.ceil((scroll + canvas.clientHeight) / ROW))
    .flat()) {
    const { node } = box;
    const top = node.depth * ROW - scroll;
    const [left, right] = [Math.round(box.left), Math.round(box.left + box.width)];
    const width = right - left - (box.width >= 3 ? 1 : 0);
    if (box.crumbs) hatch(context, box.crumbs, top + ROW);
    context.globalAlpha = matches ? (matches[node.fn] ? 1 : 0.3) : node.depth < zoom.depth ? 0.5 : 1;
    context.beginPath();
    context.roundRect(left, top, width, ROW - 1, box.width > 8 ? 3 : 0);
    context.fillStyle = fillBox(context, explorer, node);
    if (context.globalAlpha < 1) [context.fillStyle, context.globalAlpha] = [colour("muted"), 1];
    if (box.width > 28) label(context, explorer, box, top + ROW / 2);
    if (node !== current) continue;
    context.globalAlpha = 1;
    context.beginPath();
    context.roundRect(left + 0.75, top + 0.75, Math.max(width - 1.5, 0), ROW - 2.5, 2);
    context.stroke();
  }
}
