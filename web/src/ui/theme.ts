// Light and dark. The styles hold every colour, and canvases ask for them here.

import { h } from "./dom";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const colours = new Map<string, string>();
const painters: (() => void)[] = [];

function repaint() {
  colours.clear();
  for (const paint of painters) paint();
}
systemIsDark.addEventListener("change", repaint);

export function onThemeChange(paint: () => void): void {
  painters.push(paint);
}

export function toggleTheme(): void {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : systemIsDark.matches;
  style.colorScheme = isDark ? "light" : "dark";
  repaint();
}

export function colour(name: string): string {
  let known = colours.get(name);
  if (known === undefined) {
    // In the head, where it does not make the browser lay the page out.
    const probe = document.head.appendChild(h("span"));
    probe.style.color = `var(--${name}, var(--unknown))`;
    colours.set(name, (known = getComputedStyle(probe).color));
    probe.remove();
  }
  return known;
}

export const font = (pixels: number): string => `${pixels}px ${getComputedStyle(document.body).fontFamily}`;
