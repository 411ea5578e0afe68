// For xtask/bench/page.rs: prints how long a page takes to open and to answer, by the page's own clock.

import { inBrowser } from "./support.js";

/** Seconds until the frame after a change to a control. */
const answer = (page, selector, property, value) =>
  page.$eval(
    selector,
    async (control, [property, value]) => {
      const start = performance.now();
      control[property] = value;
      for (const type of ["input", "change"]) control.dispatchEvent(new Event(type));
      await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
      return (performance.now() - start) / 1000;
    },
    [property, value],
  );

await inBrowser(async (open) => {
  const page = await open(process.argv[2]);
  const figures = {
    "from opening to drawn and idle, s": (await page.evaluate(() => performance.now())) / 1000,
    "its time step, s": Number(await page.getAttribute("#from", "step")),
    "a search, s": await answer(page, "#search", "value", "Type1"),
    "inverting, s": await answer(page, "label:has-text('Invert') input", "checked", true),
    "a new range, s": await answer(page, "#from", "value", "120"),
  };
  console.log(JSON.stringify(figures));
});
