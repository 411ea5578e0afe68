// The one tooltip, which follows the pointer.

import { type Child, fill, h, styled } from "./dom";

const GAP = 14;
const tooltip = h("div", { id: "tooltip", hidden: true });

export function showTooltip(x: number, y: number, ...children: Child[]): void {
  if (!tooltip.isConnected) document.body.append(tooltip);
  fill(tooltip, ...children);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const place = (at: number, length: number, room: number) =>
    `${Math.max(at + GAP + length < room ? at + GAP : at - GAP - length, 0)}px`;
  const { clientWidth, clientHeight } = document.documentElement;
  styled(tooltip, { left: place(x, width, clientWidth), top: place(y, height, clientHeight) });
}

export function hideTooltip(): void {
  tooltip.hidden = true;
}
addEventListener("scroll", hideTooltip);
