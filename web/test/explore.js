// A recording of the .NET sample Leaks.Steady, used as a reader would, and `explain`'s page of the same process.

import assert from "node:assert/strict";
import { drag, fitsTheWindow, folded, hasColour, inBrowser, json } from "./support.js";
import { press, settled, tabTo, tableRows, totals, valueOf, write } from "./support.js";

const [recording, explained] = process.argv.slice(2);
const CHECKOUT = "Shop.Cart.Checkout(int, string)";
const ROW = 21;
const through = (name, options = []) => folded(recording, options, (frames) => frames.includes(name));
const current = (page) => page.textContent("#flame .status strong");

async function opensOnTheAnswer(page) {
  const report = json("report", recording);
  const summaries = report.findings.map((finding) => finding.summary.replaceAll("`", ""));
  assert.deepEqual(await page.locator(".gist").allTextContents(), summaries);
  assert.equal(await valueOf(page, "#ledger tfoot td"), report.ledger.rss);
  await page.click("[data-metric=resident]");
  await page.check("text=Add older memory");
  for (const [metric, total] of await totals(page)) assert.equal(total, report.totals[metric], metric);
  await page.click("[data-metric=malloc-live]");
  await page.click("text=All functions");
  assert.match(await page.textContent(".facts"), /server GC off.*of 400 MiB/);
  assert.match(await page.textContent("#caveats"), /\d stacks/);
  assert.ok(await hasColour(page, "#timeline canvas", "malloc-in-use"));
  for (const kind of ["user", "framework", "native"]) assert.ok(await hasColour(page, "#flame canvas", kind), kind);
}

async function draggingIsFromAndTo(page) {
  const { to_seconds: length } = json("report", recording).recording;
  await drag(page, 2 / length, 6 / length);
  const range = ["--from", "2s", "--to", "6s"];
  assert.match(await page.textContent("#command"), / --metric malloc-live --from 2s --to 6s --pid /);
  for (const [metric, total] of await totals(page)) {
    assert.equal(total, folded(recording, ["--metric", metric, ...range]), metric);
  }
  assert.equal(await valueOf(page, "#ledger tfoot td + td"), json("report", recording, ...range).ledger.rss_change);
  const row = (await tableRows(page)).find(({ name }) => name === CHECKOUT);
  assert.equal(row.total, through(CHECKOUT, range));
  assert.ok(Math.abs(row["mean size"] - 200_000) < 200);
  assert.ok(row.age >= 0.5 && row.age <= 3.5);
  await page.click("#whole");
  assert.match(await page.textContent("#command"), / --metric malloc-live --pid /);
}

async function searches(page) {
  await page.fill("#search", "cart.checkout(int");
  assert.equal(await valueOf(page, "#matched"), through(CHECKOUT));
  assert.deepEqual(
    (await tableRows(page)).map(({ name }) => name),
    [CHECKOUT],
  );
  assert.match(await page.textContent("[aria-label=Callers]"), /Leaks\.HandleOrder/);
  assert.equal(await valueOf(page, "[aria-label=Callers] .number"), through(CHECKOUT));
  assert.ok(await hasColour(page, "#flame canvas", "match"));
  await page.fill("#search", "^Shop.*(Checkout|Compress)");
  const either = (frames) => frames.some((name) => /^Shop.*(Checkout|Compress)/.test(name));
  assert.equal(await valueOf(page, "#matched"), folded(recording, [], either));
  await page.fill("#search", "");
}

async function zoomsAndInverts(page) {
  const canvas = page.locator("#flame canvas");
  const { width } = await canvas.boundingBox();
  // Below "all", Main, Steady, Repeat and HandleOrder.
  const at = (share, depth) => ({ position: { x: width * share, y: ROW * (depth + 0.5) } });
  await canvas.hover(at(0.85, 5));
  assert.equal(await current(page), "Shop.Cart.CompressInvoice()");
  await canvas.click(at(0.85, 5));
  await canvas.hover(at(0.1, 5));
  assert.equal(await current(page), "Shop.Cart.CompressInvoice()");
  assert.equal(await page.textContent("#detail h2"), "Shop.Cart.CompressInvoice()");
  await page.click("text=Reset zoom");
  await canvas.hover(at(0.1, 5));
  assert.equal(await valueOf(page, "#flame .status"), through(CHECKOUT));
  await page.check("text=Invert");
  await canvas.hover(at(0.1, 1));
  assert.equal(await current(page), "malloc");
  assert.equal(
    await valueOf(page, "#flame .status"),
    folded(recording, [], (frames) => frames.at(-1) === "malloc"),
  );
  await page.uncheck("text=Invert");
}

async function sortsAndGroups(page) {
  for (const direction of [-1, 1]) {
    await page.click("[data-column=count] button");
    const counts = (await tableRows(page)).map((row) => row.count);
    assert.deepEqual(
      counts,
      counts.toSorted((one, other) => direction * (one - other)),
    );
    assert.ok(counts.length > 20 && counts.length <= 200 && counts[0] !== counts.at(-1));
  }
  await page.click("[data-column=total] button");
  for (const key of ["module", "thread"]) {
    await page.selectOption("#group", key);
    const { name, total } = (await tableRows(page)).find(({ name }) => name.startsWith(`[${key}=`));
    assert.equal(total, through(name, ["--group-by", key]));
  }
  await page.selectOption("#group", "");
  await page.click("[data-metric=resident]");
  await page.selectOption("#where", "owner=malloc");
  const expected = folded(recording, ["--metric", "resident", "--where", "owner=malloc"]);
  assert.equal(await valueOf(page, "[data-metric=resident] strong"), expected);
}

async function worksByKeyboard(page) {
  await tabTo(page, "#from");
  await press(page, "2", "Enter");
  await tabTo(page, "#flame canvas");
  await press(page, "5", ...Array(5).fill("ArrowDown"));
  assert.match(await page.textContent("#command"), / --metric malloc-total --from 2s --to \d+s /);
  assert.equal(await valueOf(page, "#flame .status"), through(CHECKOUT, ["--metric", "malloc-total", "--from", "2s"]));
  await press(page, "ArrowRight", "Enter", "ArrowLeft");
  assert.equal(await current(page), "Shop.Cart.CompressInvoice()");
  await press(page, "Escape", "f", "ArrowDown");
  assert.doesNotMatch(await current(page), /^Shop|^all$/);
  await press(page, "f", "i", "ArrowDown");
  assert.equal(await current(page), "malloc");
  await tabTo(page, "#functions tbody tr");
  await press(page, "ArrowDown", "ArrowUp");
  assert.equal(await page.textContent("#detail h2"), CHECKOUT);
  await press(page, "/", "i", "f");
  assert.equal(await page.inputValue("#search"), "if");
}

async function followsThemeAndWidth(page) {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  await settled(page);
  assert.notEqual(await background(), light);
  assert.ok(await hasColour(page, "#flame canvas", "framework"));
  await page.click("#theme");
  assert.equal(await background(), light);
  for (const width of [1366, 800]) {
    await page.setViewportSize({ width, height: 768 });
    await settled(page);
    assert.ok(await fitsTheWindow(page), `at ${width} pixels`);
  }
}

await inBrowser(async (open) => {
  const path = write("report", recording);
  const page = await open(path);
  for (const step of [opensOnTheAnswer, draggingIsFromAndTo, searches, zoomsAndInverts, sortsAndGroups])
    await step(page);
  await page.mouse.move(0, 0);
  await worksByKeyboard(await open(path));
  await followsThemeAndWidth(await open(path));

  await open(explained);
  assert.match(await page.textContent("header"), /at one moment/);
  assert.match(await page.getAttribute(".shares", "aria-label"), /malloc-in-use \d/);
  assert.equal(await page.locator("#timeline").count(), 0);
  const owners = (await tableRows(page, "#ledger")).map(({ name }) => name);
  for (const owner of ["gc-heap", "gc-bookkeeping", "runtime-code", "malloc-in-use"])
    assert.ok(owners.includes(owner), owner);
  assert.ok(await page.isVisible("#treemap .tile >> nth=0"));
});
