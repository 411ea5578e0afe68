// From the verdict to the evidence, on real recordings: stacks, holders, and what goes into a ticket.

import assert from "node:assert/strict";
import { chosenTab, copied, drag, fitsTheWindow, foldedStacks, hasColour, hasFocus, inBrowser } from "./support.js";
import { json, memsampler, press, settled, stored, sumOf, tabTo, tableRows, valueOf, visit, write } from "./support.js";

const NATIVE = stored("dotnet-streams");
const MANAGED = stored("java-sessions");
const WRAPPED = stored("c-wrapper");
const inFocus = (page) => page.textContent("#flame .status strong");
const stacksOf = (recording, metric) => foldedStacks(memsampler("report", recording, "-m", metric, "-f", "folded"));
const bytesOf = (rows) => rows.reduce((sum, row) => sum + row.bytes, 0);

async function opensOnTheOwnerThatGrew(open) {
  for (const [name, verdict, owner, tab] of [
    ["java-sessions", "Problem:", "gc-heap", "contents"],
    ["c-error-path", "Problem:", "malloc-in-use", "malloc-live"],
    ["c-mappings", "Problem:", "other-mmap", "committed"],
    ["c-mapped-file", "Healthy:", "files", "resident"],
  ]) {
    const page = await open(write("report", stored(name)));
    const words = ["#verdict strong", "#owner strong", "#ledger .leading th"].map((part) => page.textContent(part));
    assert.deepEqual([...(await Promise.all(words)), await chosenTab(page)], [verdict, owner, owner, tab], name);
  }
  assert.equal(await chosenTab(await open(write("report", MANAGED, "--metric", "committed"))), "committed");
}

async function nothingHidesAFindingsStack(open) {
  const [{ culprit }] = json("report", WRAPPED).findings;
  const page = await open(write("report", WRAPPED));
  // The blame has passed from a wrapper of malloc to its caller.
  assert.ok((await page.textContent(".finding .stack mark")).startsWith(culprit));
  assert.equal((await tableRows(page))[0].name, culprit);
  await page.click("[data-metric=malloc-total]");
  await page.locator("#functions tbody tr").last().click();
  await drag(page, 0.1, 0.2);
  await page.fill("#search", "nothing has this name");
  await page.click("text=Show in the flame graph");
  assert.deepEqual([await chosenTab(page), await inFocus(page)], ["malloc-live", culprit]);
  assert.ok(await hasFocus(page, "#flame canvas"));
  const whole = sumOf(stacksOf(WRAPPED, "malloc-live"), (frames) => frames.includes(culprit));
  assert.equal(await valueOf(page, "#detail > p"), whole);

  await page.click("text=Show on the timeline");
  assert.equal(await page.textContent("#memory h2"), "Resident memory of malloc-in-use");
  await settled(page);
  assert.ok(!(await hasColour(page, "#timeline canvas", "files")));
  await press(page, "Enter");
  await settled(page);
  assert.ok(await hasColour(page, "#timeline canvas", "files"));
}

/** The amounts of the boxes from the one in focus down along the widest callees, by name. */
const widestBoxes = (page) =>
  page.$eval("#flame", (flame) => {
    const canvas = flame.querySelector("canvas");
    const status = flame.querySelector(".status");
    const move = (key) => canvas.dispatchEvent(new KeyboardEvent("keydown", { key }));
    const totals = {};
    canvas.focus();
    for (let depth = 0; depth < 100; depth++) {
      totals[status.firstChild.textContent] ??= Number(status.dataset.value);
      move("ArrowDown");
    }
    canvas.blur();
    return totals;
  });

async function foldingKeepsTotalsAndZoom(page) {
  await visit(page, "view=malloc-live&all=1");
  const rows = await tableRows(page);
  for (const isFolded of [false, true]) {
    await page.setChecked("text=Fold framework", isFolded);
    assert.deepEqual(await tableRows(page), rows);
    // A root has no other box that folding could have given a part of it to.
    const [name, total] = Object.entries(await widestBoxes(page))[1];
    if (isFolded) assert.equal(total, rows.find((row) => row.name === name).total, name);
  }
  for (const start of ["fold=1", "fold=0", "invert=1"]) {
    await visit(page, `view=malloc-live&${start}`);
    await page.focus("#flame canvas");
    await press(page, "ArrowDown", "ArrowDown", "ArrowDown", "ArrowDown", "Enter");
    await page.locator("#flame canvas").blur();
    const zoomed = async () => [await inFocus(page), await valueOf(page, "#flame .status")];
    const before = await zoomed();
    for (const key of ["f", "i", "f", "i"]) {
      await press(page, key);
      assert.deepEqual(await zoomed(), before, `${start}, then ${key}`);
      await page.focus("#flame canvas");
      assert.equal(await inFocus(page), before[0], "it has a box");
      await page.locator("#flame canvas").blur();
    }
  }
}

async function theGraphFollowsTheTable(page) {
  const stacks = stacksOf(NATIVE, "malloc-total");
  await visit(page, "view=malloc-total&all=1");
  const row = (name) => page.locator(`#functions tbody th[title="${name}"]`);
  await row("malloc").click();
  const callers = new Set(stacks.flatMap(({ frames }) => frames.filter((_, depth) => frames[depth + 1] === "malloc")));
  const listed = await page.$$eval("[aria-label=Callers] [title]", (names) => names.map((name) => name.title));
  assert.ok(callers.size > 6);
  assert.deepEqual(new Set(listed), callers);
  // Folding hides this one until it is chosen.
  await row("hostfxr_main_startupinfo").click();
  assert.equal(await inFocus(page), "hostfxr_main_startupinfo");
  const total = sumOf(stacks, (frames) => frames.includes("hostfxr_main_startupinfo"));
  assert.equal((await widestBoxes(page)).hostfxr_main_startupinfo, total);
}

async function searchesFilesAndIgnoresSpaces(page) {
  const [{ culprit, file, line }] = json("report", NATIVE).stacks;
  const name = file.split("/").at(-1);
  await visit(page, "view=malloc-live");
  for (const [text, focus] of [
    [name, name],
    [`${file}:${line}`],
    [` ${culprit} `, culprit.replace(/\(.*/, "")],
    ["libcoreclr.so ", "libcoreclr.so"],
  ]) {
    await page.fill("#search", text);
    const matched = await valueOf(page, "#matched");
    if (focus) assert.equal(matched, json("report", NATIVE, "--focus", focus).totals["malloc-live"], text);
    else assert.ok(matched > 0 && (await tableRows(page)).some((row) => row.name === culprit), text);
  }
  await page.fill("#search", `${name}:99999`);
  assert.equal(await page.textContent("#matched"), "Nothing matches");
}

async function copiesForATicket(page) {
  const [finding] = json("report", NATIVE).findings;
  await visit(page, "");
  const stack = await copied(page, () => page.click(".finding >> text=Copy the stack"));
  const names = (text) => text.split("\n").map((line) => line.split("  ")[0]);
  assert.deepEqual(names(stack), finding.stack.toReversed());
  assert.match(stack, /\) {2}\w+\.cs:\d+$/m);
  await page.focus("#flame canvas");
  assert.deepEqual(names(await copied(page, () => press(page, "s"))), finding.stack.toReversed());
  const ticket = await copied(page, () => page.click("text=Copy as Markdown"));
  assert.ok(ticket.startsWith(`### ${finding.kind}, `));
  for (const part of [`\`\`\`\n${stack}\n\`\`\``, finding.summary, finding.advice]) {
    assert.ok(ticket.replaceAll("\\", "").includes(part), ticket);
  }
  await page.evaluate(() => Object.defineProperty(navigator, "clipboard", { value: undefined }));
  await page.click("text=Copy as Markdown");
  assert.equal(await page.inputValue("dialog textarea"), ticket);
  await press(page, "Escape");
}

async function namesHaveRoomInANarrowWindow(page) {
  await page.setViewportSize({ width: 1024, height: 768 });
  for (const view of ["view=malloc-live", "view=malloc-live&all=1", "view=contents"]) {
    await visit(page, view);
    await settled(page);
    const widths = await page
      .locator(".listing thead th:first-child:visible")
      .evaluateAll((cells) => cells.map((cell) => cell.offsetWidth));
    assert.ok(widths.length > 0 && widths.every((width) => width >= 260), `${view}: ${widths}`);
    assert.ok(await fitsTheWindow(page), view);
  }
  await page.setViewportSize({ width: 1366, height: 768 });
}

async function theContentsAreThoseOfTheReport(page) {
  const { contents, holders, look } = json("report", MANAGED);
  assert.equal(look.rows_omitted, 0);
  assert.equal(await valueOf(page, "#contents-tab strong"), look.bytes);
  const types = await tableRows(page, "#types");
  const [grown] = look.changes.types;
  assert.equal(types.find(({ name }) => name === grown.type).change, grown.bytes_change);
  for (const { name } of types) {
    const sizes = types.filter((row) => row.name === name).map((row) => ({ bytes: row.size }));
    assert.equal(bytesOf(sizes), bytesOf(contents.filter(({ type }) => type === name)), name);
  }
  const [first] = await tableRows(page, "#holders");
  assert.deepEqual([first.name.split(" \u203a "), first.size], [holders[0].holder, holders[0].retained]);
  assert.deepEqual(await page.locator("#paths ol").first().locator("li").allTextContents(), contents[0].holder);

  const areas = await page.$$eval("#treemap .tile", (tiles) =>
    tiles.map((tile) => ({ bytes: Number(tile.dataset.value), area: tile.offsetWidth * tile.offsetHeight })),
  );
  assert.equal(bytesOf(areas), look.bytes);
  const pixels = areas.reduce((sum, { area }) => sum + area, 0);
  for (const { bytes, area } of areas) assert.ok(Math.abs(area / pixels - bytes / look.bytes) < 0.03);
}

async function reachesAHolderByKeyboard(page) {
  const { findings, holders, contents } = json("report", MANAGED);
  await press(page, "1");
  const place = (await page.locator(".actions .link").allTextContents()).indexOf("Show the holder") + 1;
  await tabTo(page, `.actions .link:nth-child(${place})`);
  await press(page, "Enter");
  assert.ok(await hasFocus(page, "#treemap .tile"));
  assert.equal(await page.textContent(".chip"), `only what ${findings[0].holder[0]} holds`);
  assert.equal(await valueOf(page, "#chosen"), holders[0].retained);
  await press(page, "Escape", "ArrowRight");
  const tile = await page.evaluate(() => document.activeElement.ariaLabel);
  assert.notEqual(await page.textContent("#paths h2"), contents[0].type);
  assert.ok(tile.startsWith(await page.textContent("#paths h2")), tile);
  await press(page, "ArrowLeft", "ArrowUp", "Enter");
  assert.equal(await page.textContent(".chip"), "only gc-heap");
  await tabTo(page, "#holders tbody tr");
  await press(page, "ArrowDown");
  assert.equal(await valueOf(page, "#chosen"), holders[1].retained);
  await press(page, "Enter", "/");
  await page.keyboard.type(findings[0].holder[0]);
  assert.equal(await valueOf(page, "#chosen"), holders[0].retained);
}

await inBrowser(async (open) => {
  await opensOnTheOwnerThatGrew(open);
  await nothingHidesAFindingsStack(open);
  const page = await open(write("report", NATIVE));
  await foldingKeepsTotalsAndZoom(page);
  await theGraphFollowsTheTable(page);
  await searchesFilesAndIgnoresSpaces(page);
  await namesHaveRoomInANarrowWindow(page);
  await copiesForATicket(page);
  await theContentsAreThoseOfTheReport(await open(write("report", MANAGED)));
  await reachesAHolderByKeyboard(page);
});
