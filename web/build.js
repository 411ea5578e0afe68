// Builds the template that memsampler embeds. With --check, fails if the one in the repository is out of date.

import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";

const folder = import.meta.dirname;
const template = join(folder, "../userspace/render/src/html/page.html");
const read = (path) => readFileSync(join(folder, path), "utf8");

function bundle(entry) {
  const options = { absWorkingDir: folder, bundle: true, minify: true, write: false, target: "es2023" };
  return buildSync({ ...options, entryPoints: [entry] }).outputFiles[0].text.trim();
}

const digest = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
const script = bundle("src/main.ts");
const style = bundle("src/styles/page.css");
const policy = [
  "default-src 'none'",
  `script-src ${digest(script)}`,
  `style-src ${digest(style)}`,
  "img-src data:",
  "base-uri 'none'",
  "form-action 'none'",
  "require-trusted-types-for 'script'",
];

const page = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy.join("; ")}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>memsampler</title>
<!-- The script and the styles include uPlot.

${read("node_modules/uplot/LICENSE").replaceAll("\r", "").trim()}
-->
<style>${style}</style>
</head>
<body>
<noscript>This report needs JavaScript. For the same as text, run: memsampler report FILE.msrec</noscript>
<!--report--><script>${script}</script>
</body>
</html>
`;

if (!process.argv.includes("--check")) {
  writeFileSync(template, page);
} else if (readFileSync(template, "utf8") !== page) {
  console.error("error: userspace/render/src/html/page.html is out of date; run `npm run build` in web/");
  process.exitCode = 1;
}
