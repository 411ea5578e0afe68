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

const license = (name) => read(`node_modules/${name}/LICENSE`).replaceAll("\r", "").trim();

// The message comes first and the data last, so that a file that was cut short anywhere says so.
const page = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy.join("; ")}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>memsampler</title>
</head>
<body>
<p id="loading">Loading the report. If this message stays, the file was cut short or JavaScript is off. For the same as text, run: memsampler report FILE.msrec</p>
<!-- The script and the styles include uPlot and d3-hierarchy.

${license("uplot")}

${license("d3-hierarchy")}
-->
<style>${style}</style>
<script>${script}</script>
<!--report--></body>
</html>
`;

if (!process.argv.includes("--check")) {
  writeFileSync(template, page);
} else if (readFileSync(template, "utf8") !== page) {
  console.error("error: userspace/render/src/html/page.html is out of date; run `npm run build` in web/");
  process.exitCode = 1;
}
