// What is drawn over the timeline: the cgroup's limit and the collections.

import uPlot from "uplot";
import { GENERATIONS, type History, highest } from "../model/history";
import { size } from "./format";
import { colour, font } from "./theme";

/** Pixels above the chart. */
export const GC_LANE = 20;
/** A limit that is further above the memory in use would flatten the chart. */
const LIMIT_REACH = 3;

export function limitInSight({ ledgers }: History, top: number): number {
  const limit = highest(ledgers.cgroupLimit);
  return limit <= Math.max(top, highest(ledgers.cgroupUsage)) * LIMIT_REACH ? limit : 0;
}

function label({ ctx }: uPlot, text: string, x: number, y: number, align: CanvasTextAlign) {
  ctx.font = font(11 * uPlot.pxRatio);
  ctx.textAlign = align;
  ctx.textBaseline = "top";
  ctx.fillText(text, x, y);
}

function trace(plot: uPlot, times: Float64Array, values: Float64Array, dashes: number[]) {
  const { ctx } = plot;
  ctx.setLineDash(dashes.map((length) => length * uPlot.pxRatio));
  ctx.beginPath();
  values.forEach((value, index) => {
    if (value > 0) ctx.lineTo(plot.valToPos(times[index] ?? 0, "x", true), plot.valToPos(value, "y", true));
  });
  ctx.stroke();
}

export function drawLimit(plot: uPlot, { ledgers }: History): void {
  const limit = ledgers.cgroupLimit.findLast(Boolean);
  if (!limit) return;
  const { ctx, bbox } = plot;
  const isInSight = limit <= (plot.scales.y?.max ?? 0);
  const [margin, usage] = [5 * uPlot.pxRatio, size(ledgers.cgroupUsage.at(-1) ?? 0)];
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  ctx.lineWidth = 1.25 * uPlot.pxRatio;
  ctx.strokeStyle = ctx.fillStyle = colour("grew");
  if (isInSight) {
    trace(plot, ledgers.time, ledgers.cgroupLimit, [6, 4]);
    ctx.strokeStyle = colour("ink");
    trace(plot, ledgers.time, ledgers.cgroupUsage, [1.5, 2.5]);
  }
  const text = `cgroup limit ${size(limit)}${isInSight ? `; dotted: its usage, ${usage} at the end` : ", far above"}`;
  label(plot, text, bbox.left + margin, isInSight ? plot.valToPos(limit, "y", true) + margin : bbox.top, "left");
  ctx.restore();
}

/** A tick for each, taller for an older generation. */
export function drawCollections(plot: uPlot, { collections }: History): void {
  if (collections.time.length === 0) return;
  const { ctx, bbox } = plot;
  const pixel = uPlot.pxRatio;
  const floor = bbox.top - 3 * pixel;
  ctx.save();
  ctx.fillStyle = colour("muted");
  label(plot, "GCs", bbox.left - 5 * pixel, floor - 10 * pixel, "right");
  collections.counts.forEach((counts, generation) => {
    const height = (5 + 4 * generation) * pixel;
    ctx.fillStyle = colour(GENERATIONS[generation] ?? "");
    collections.time.forEach((time, index) => {
      if (counts[index]) ctx.fillRect(Math.round(plot.valToPos(time, "x", true) - pixel), floor, 2 * pixel, -height);
    });
  });
  ctx.restore();
}
