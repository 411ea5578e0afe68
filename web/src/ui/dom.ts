// Makes elements. Strings become text nodes, so nothing from a recording is ever parsed as markup.

export type Child = Node | string | null | undefined | false;
type Attributes = Record<string, string | number | boolean | undefined | ((event: Event) => void)>;

export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

/** A function among `attributes` listens to the event of that name. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  fill(element, ...children);
  return element;
}

/** The policy forbids style attributes, but not this. */
export function styled<Styled extends HTMLElement>(element: Styled, properties: Record<string, string>): Styled {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

export const swatch = (colour: string): HTMLElement =>
  styled(h("span", { class: "swatch" }), { background: `var(--${colour}, var(--unknown))` });

/** Puts a bar of this fraction behind an element's text. */
export const withBar = <Bar extends HTMLElement>(element: Bar, share: number): Bar => {
  element.classList.add("bar");
  return styled(element, { "--share": `${Math.min(Math.abs(share) || 0, 1) * 100}%` });
};

/** Every second part is code, which backticks mark. */
export const splitAtCode = (text: string): string[] => text.split(/`([^`]+)`/);

export const prose = (text: string): Child[] =>
  splitAtCode(text).map((part, index) => (index % 2 ? h("code", {}, part) : part));

export const card = (id: string, title: Child, ...children: Child[]): HTMLElement =>
  h("section", { id, class: "card" }, typeof title === "string" ? h("h2", {}, title) : title, ...children);

/** Cards side by side, if there is room. */
export const split = (...cards: Child[]): HTMLElement => h("div", { class: "split" }, ...cards);

/** Scrolls to a part of the page, and gives a control in it the keyboard. Both are selectors. */
export function bringIntoView(part: string, control: string): void {
  document.querySelector(part)?.scrollIntoView({ block: "nearest" });
  document.querySelector<HTMLElement>(control)?.focus({ preventScroll: true });
}

/** A chart takes its size in one frame, and is drawn in the next. */
export function afterDrawing(work: () => void): void {
  requestAnimationFrame(() => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(work))));
}

export function onResize(element: Element, update: () => void): void {
  // A change of size inside the observer's own turn would be reported as an error.
  new ResizeObserver(() => requestAnimationFrame(update)).observe(element);
}
