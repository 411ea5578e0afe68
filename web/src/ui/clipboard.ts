// Copies text for the reader.

import { h } from "./dom";
import { notify } from "./notice";

/** A page that is served over plain HTTP, or shown in a frame, has no clipboard. */
function offerToCopy(what: string, text: string) {
  const area = h("textarea", { readonly: true, rows: 16, "aria-label": what }, text);
  const close = h("button", { click: () => dialog.close() }, "Close");
  const hint = h("p", {}, "The browser lets this page copy nothing. Press Ctrl+C or \u2318C.");
  const dialog = h("dialog", { class: "card", close: () => dialog.remove() }, hint, area, close);
  document.body.append(dialog);
  dialog.showModal();
  area.select();
}

/** `what` names the text, as in "the stack". */
export async function copy(what: string, text: string): Promise<void> {
  try {
    await navigator.clipboard.writeText(text);
    notify(`Copied ${what}.`);
  } catch {
    offerToCopy(what, text);
  }
}

export const copyButton = (label: string, what: string, text: () => string): HTMLElement =>
  h("button", { class: "link", click: () => void copy(what, text()) }, label);
