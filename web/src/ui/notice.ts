// A short message at the foot of the window.

import { h } from "./dom";

const element = h("p", { id: "notice", role: "status" });
let timer: number | undefined;

/** It stays for about as long as it takes to read. */
export function notify(text: string): void {
  if (!element.isConnected) document.body.append(element);
  element.textContent = text;
  element.classList.add("shown");
  clearTimeout(timer);
  timer = setTimeout(() => element.classList.remove("shown"), 1500 + 70 * text.length);
}
