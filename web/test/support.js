// What the browser tests share. tests/live/html.rs starts them, and names the command in MEMSAMPLER.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** Only a hang takes this long. */
const PATIENCE = 120_000;

export const memsampler = (...words) =>
  execFileSync(process.env.MEMSAMPLER, words, { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });

export const json = (...words) => JSON.parse(memsampler(...words, "--format", "json"));

const folder = mkdtempSync(join(tmpdir(), "memsampler-pages-"));
process.on("exit", () => rmSync(folder, { recursive: true }));

/** Writes the page of a `report` or a `diff`, and returns its path. */
export function write(command, file, ...more) {
  const path = join(folder, `${basename(file)}.html`);
  memsampler(command, file, ...more, "-o", path);
  return path;
}

/** The path of a recording of one of the corpus's programs. */
export const stored = (name) => join(import.meta.dirname, `../../tests/corpus/recordings/${name}.msrec`);

/** Returns a function that gives whole numbers below a bound, and the same ones for the same seed. */
export const seeded = (seed) => (bound) => (seed = (seed * 48_271) % 0x7fff_ffff) % bound;

/** Runs the command that the page offers in a shell, with these `files` for its placeholders and `more` at its end. */
export async function runOffered(page, files, more = "") {
  const offered = (await page.textContent("#command")).replace(/^memsampler (\w+) (FILE|BEFORE AFTER)/, '"$0" $1 "$@"');
  const shell = ["-c", `${offered} ${more}`, process.env.MEMSAMPLER, ...files];
  return execFileSync("sh", shell, { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });
}

/** The stacks of a report in the folded format, each with its frames from the root. */
export const foldedStacks = (text) =>
  [...text.matchAll(/^(.*) (\d+)$/gm)].map(([, stack, value]) => ({ frames: stack.split(";"), value: Number(value) }));

/** The sum of the stacks that pass `test`, which gets their frames. */
export const sumOf = (stacks, test = () => true) =>
  stacks.reduce((sum, { frames, value }) => sum + (test(frames) ? value : 0), 0);

export const folded = (recording, options, test) =>
  sumOf(foldedStacks(memsampler("report", recording, "--format", "folded", ...options)), test);

function findChromium() {
  const folders = process.env.PATH.split(delimiter);
  const paths = ["chromium", "chromium-browser"].flatMap((name) => folders.map((folder) => join(folder, name)));
  return paths.find(existsSync) ?? assert.fail("chromium is not installed; run scripts/test");
}

/** Calls `test` with a function that opens a page, and the tab for it. Fails on any message, error, dialog or request. */
export async function inBrowser(test) {
  const browser = await chromium.launch({
    executablePath: findChromium(),
    args: ["--disable-gpu", "--disable-quic"],
    timeout: PATIENCE,
  });
  const troubles = [];
  const page = await browser.newPage({
    viewport: { width: 1366, height: 768 },
    permissions: ["clipboard-read", "clipboard-write"],
  });
  page.setDefaultTimeout(PATIENCE);
  page.on("console", (message) => troubles.push(message.text()));
  page.on("pageerror", (error) => troubles.push(error.stack));
  page.on("dialog", (dialog) => troubles.push(dialog.message()) && dialog.dismiss());
  page.on("request", (request) => request.isNavigationRequest() || troubles.push(request.url()));
  let visits = 0;
  async function open(path, fragment = "") {
    // With only another fragment, the browser would keep the page that it has.
    await page.goto(`${pathToFileURL(path).href}?${visits++}${fragment && "#"}${fragment}`);
    await page.waitForSelector("main, [role=alert]");
    await settled(page);
    assert.deepEqual(troubles, []);
    return page;
  }
  try {
    await test(open, page);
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

/** Goes to another fragment of the open page, as a link or an edit of the address does. */
export const visit = (page, fragment) =>
  page.evaluate(async (fragment) => {
    const url = new URL(location.href);
    url.hash = fragment;
    if (url.href === location.href) return;
    const arrived = new Promise((done) => addEventListener("hashchange", done, { once: true }));
    location.hash = fragment;
    await arrived;
  }, String(fragment));

/** Goes this many steps forward in the history, or back. */
export const travel = (page, steps) =>
  page.evaluate(async (steps) => {
    const arrived = new Promise((done) => addEventListener("popstate", done, { once: true }));
    history.go(steps);
    await arrived;
  }, steps);

export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

export const hasFocus = (page, selector) =>
  page.evaluate((selector) => document.activeElement.matches(selector), selector);

export async function tabTo(page, selector) {
  for (let presses = 0; !(await hasFocus(page, selector)); presses++) {
    assert.ok(presses < 80, `Tab does not reach ${selector}`);
    await press(page, "Tab");
  }
}

/** What the page puts on the clipboard when `act` is done. */
export async function copied(page, act) {
  await page.evaluate(() => document.getElementById("notice")?.replaceChildren());
  await act();
  await page.waitForSelector("#notice:has-text('Copied')", { state: "attached" });
  return page.evaluate(() => navigator.clipboard.readText());
}

export const chosenTab = (page) => page.$eval(".tabs [aria-pressed=true]", (tab) => tab.firstChild.textContent);

/** The exact number behind a rounded one. */
export const valueOf = async (page, selector) => Number(await page.getAttribute(selector, "data-value"));

export async function totals(page) {
  await page.waitForFunction(() => !document.querySelector(".tabs [aria-busy]"));
  return page.$$eval("[data-metric]", (tabs) =>
    tabs.map((tab) => [tab.dataset.metric, Number(tab.lastChild.dataset.value)]),
  );
}

/** A table's rows, each with its `name`, the exact number in each column, and the `text` of its first number. */
export const tableRows = (page, table = "#functions") =>
  page.$eval(`${table} table`, (table) => {
    const [head, ...rows] = [...table.rows].map((row) => [...row.cells]);
    const number = (cell, index) => [head[index + 1].textContent, Number(cell.dataset.value)];
    return rows.map(([name, ...cells]) => ({
      name: name.title || name.textContent,
      text: cells[0].textContent,
      ...Object.fromEntries(cells.map(number)),
    }));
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
