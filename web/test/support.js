// What the browser tests share. tests/live/html.rs starts them, and names the command in MEMSAMPLER.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** Only a hang takes this long. */
const PATIENCE = 120_000;

export const memsampler = (...words) =>
  execFileSync(process.env.MEMSAMPLER, words, { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });

export const json = (...words) => JSON.parse(memsampler(...words, "--format", "json"));

/** Writes the page of a `report` or a `diff`, and returns its path. */
export function write(command, file, ...more) {
  memsampler(command, file, ...more, "-o", `${file}.html`);
  return `${file}.html`;
}

/** The sum of the folded output's stacks that pass `test`, which gets their frames from the root. */
export function folded(recording, options, test = () => true) {
  const lines = memsampler("report", recording, "--format", "folded", ...options).matchAll(/^(.*) (\d+)$/gm);
  return [...lines].reduce((sum, [, stack, value]) => sum + (test(stack.split(";")) ? Number(value) : 0), 0);
}

function findChromium() {
  const folders = process.env.PATH.split(delimiter);
  const paths = ["chromium", "chromium-browser"].flatMap((name) => folders.map((folder) => join(folder, name)));
  return paths.find(existsSync) ?? assert.fail("chromium is not installed; run scripts/test");
}

/** Calls `test` with a function that opens a page. Fails on any message, error, dialog or request. */
export async function inBrowser(test) {
  const browser = await chromium.launch({
    executablePath: findChromium(),
    args: ["--disable-gpu", "--disable-quic"],
    timeout: PATIENCE,
  });
  const troubles = [];
  const page = await browser.newPage({ viewport: { width: 1366, height: 768 } });
  page.setDefaultTimeout(PATIENCE);
  page.on("console", (message) => troubles.push(message.text()));
  page.on("pageerror", (error) => troubles.push(error.stack));
  page.on("dialog", (dialog) => troubles.push(dialog.message()) && dialog.dismiss());
  page.on("request", (request) => request.isNavigationRequest() || troubles.push(request.url()));
  async function open(path) {
    await page.goto(pathToFileURL(path).href);
    await page.waitForSelector("main, [role=alert]");
    await settled(page);
    assert.deepEqual(troubles, []);
    return page;
  }
  try {
    await test(open);
    assert.deepEqual(troubles, []);
  } finally {
    await browser.close();
  }
}

/** The charts take their size in one frame, and are drawn in the next. */
export const settled = (page) =>
  page.evaluate(async () => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  });

/** The exact number behind a rounded one. */
export const valueOf = async (page, selector) => Number(await page.getAttribute(selector, "data-value"));

export const totals = (page) =>
  page.$$eval("[data-metric]", (tabs) => tabs.map((tab) => [tab.dataset.metric, Number(tab.lastChild.dataset.value)]));

/** The table's rows, each with its function's `name` and the exact number in each column. */
export const tableRows = (page) =>
  page.$eval("#functions table", (table) => {
    const [head, ...rows] = [...table.rows].map((row) => [...row.cells]);
    const cell = (one, index) => (index ? [head[index].textContent, Number(one.dataset.value)] : ["name", one.title]);
    return rows.map((cells) => Object.fromEntries(cells.map(cell)));
  });

/** Drags over the timeline between two fractions of its width. */
export async function drag(page, from, to) {
  await page.locator(".u-over").scrollIntoViewIfNeeded();
  const { x, y, width, height } = await page.locator(".u-over").boundingBox();
  await page.mouse.move(x + width * from, y + height / 2);
  await page.mouse.down();
  await page.mouse.move(x + width * to, y + height / 2, { steps: 3 });
  await page.mouse.up();
}

/** Whether a canvas has a pixel of one of the styles' colours. */
export const hasColour = (page, selector, name) =>
  page.$eval(
    selector,
    (canvas, name) => {
      const probe = document.body.appendChild(document.createElement("span"));
      probe.style.color = `var(--${name})`;
      const wanted = getComputedStyle(probe).color.match(/\d+/g).map(Number);
      probe.remove();
      const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
      copy.drawImage(canvas, 0, 0);
      const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
      const isAt = (at) => wanted.every((part, index) => Math.abs(data[at + index] - part) < 4);
      for (let at = 0; at < data.length; at += 4) if (data[at + 3] > 0 && isAt(at)) return true;
      return false;
    },
    name,
  );

export const fitsTheWindow = (page) =>
  page.evaluate(() => document.documentElement.scrollWidth <= document.documentElement.clientWidth);
