// Paints the rows of a flame graph that are in sight.

import type { Explorer } from "../model/explorer";
import { type Box, ROOT } from "../model/layout";
import type { Sum } from "../model/sum";
import { amount } from "./format";
import { colour, font } from "./theme";

export const ROW = 21;
const PADDING = 6;
/** Enough for `~99.9 MiB` and a gap. */
const VALUE_ROOM = 76;

export interface Scene {
  rows: Box[][];
  /** The box that the pointer or the keyboard is on. */
  current: Box | null;
  scroll: number;
}

export const nameOf = ({ stacks }: Explorer, fn: number): string => (fn === ROOT ? "all" : stacks.name(fn));

/** Boxes that have the same items share one array of them. */
const sums = new WeakMap<Int32Array, Sum>();

export function sumOf(explorer: Explorer, items: Int32Array): Sum {
  const sum = sums.get(items) ?? explorer.profile().sums.sumOf(items);
  sums.set(items, sum);
  return sum;
}

function cut(context: CanvasRenderingContext2D, text: string, room: number): string {
  let length = text.length;
  for (let shown = text; length > 1; shown = `${text.slice(0, length)}\u2026`) {
    const { width } = context.measureText(shown);
    if (width <= room) return shown;
    length = Math.min(Math.floor((length * room) / width), length - 1);
  }
  return "";
}

function label(context: CanvasRenderingContext2D, explorer: Explorer, { fn, items, left, width }: Box, middle: number) {
  const widthOf = (text: string) => context.measureText(text).width;
  const name = nameOf(explorer, fn);
  const room = width - 2 * PADDING;
  const roomBeside = room - VALUE_ROOM;
  const short = fn === ROOT || widthOf(name) <= roomBeside ? name : explorer.stacks.shortName(fn);
  context.fillText(cut(context, short, room), left + PADDING, middle);
  if (widthOf(short) > roomBeside) return;
  const value = amount(explorer.metric, sumOf(explorer, items), explorer.isDiff);
  context.globalAlpha *= 0.72;
  context.fillText(value, left + width - PADDING - widthOf(value), middle);
}

/** Fills the current path, and returns the colour for text on it. */
function fillBox(context: CanvasRenderingContext2D, explorer: Explorer, { fn, items }: Box): string {
  const ownKind = fn === ROOT ? "note" : explorer.stacks.kind(fn);
  const kind = explorer.matches()?.functions[fn] ? "match" : ownKind;
  context.fillStyle = colour(explorer.isDiff ? "note" : kind);
  context.fill();
  if (!explorer.isDiff) return colour(kind === "user" ? "on-user" : "ink");
  const sum = sumOf(explorer, items);
  if (sum.realChange !== 0 && fn !== ROOT) {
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

export function paint(canvas: HTMLCanvasElement, explorer: Explorer, { rows, current, scroll }: Scene): void {
  const context = canvas.getContext("2d");
  if (!context) return;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = font(12);
  context.textBaseline = "middle";
  context.lineWidth = 1.5;
  const matches = explorer.matches()?.functions;
  const zoomed = explorer.zoomed()?.fn;
  const inSight = rows.slice(
    Math.max(Math.floor(scroll / ROW) - 1, 0),
    Math.ceil((scroll + canvas.clientHeight) / ROW),
  );
  for (const box of inSight.flat()) {
    const top = box.depth * ROW - scroll;
    const left = Math.round(box.left);
    const width = Math.round(box.left + box.width) - left - (box.width >= 3 ? 1 : 0);
    if (box.crumbs) hatch(context, box.crumbs, top + ROW);
    context.globalAlpha = matches ? (matches[box.fn] ? 1 : 0.3) : box.isAboveZoom ? 0.5 : 1;
    context.beginPath();
    context.roundRect(left, top, width, ROW - 1, box.width > 8 ? 3 : 0);
    context.fillStyle = fillBox(context, explorer, box);
    if (context.globalAlpha < 1) [context.fillStyle, context.globalAlpha] = [colour("muted"), 1];
    if (box.width > 28) label(context, explorer, box, top + ROW / 2);
    if (box !== current && (box.fn !== zoomed || box.isAboveZoom)) continue;
    context.globalAlpha = 1;
    context.strokeStyle = colour(box === current ? "ink" : "accent");
    context.beginPath();
    context.roundRect(left + 0.75, top + 0.75, Math.max(width - 1.5, 0), ROW - 2.5, 2);
    context.stroke();
  }
}
