// Unpacks the data in the page.

import type { Column, Report } from "./report";

export type ReadColumn = (column: Column) => Float64Array;

async function unpack(id: string): Promise<Uint8Array> {
  const text = atob(document.getElementById(id)?.textContent ?? "");
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** Reads zigzag varints. Bit operators would cut them to 32 bits. */
function readColumn(bytes: Uint8Array, { offset, length, isDifferences }: Column): Float64Array {
  const numbers = new Float64Array(length);
  let last = 0;
  for (let index = 0; index < length; index++) {
    let byte = bytes[offset++] ?? 0;
    const isNegative = byte & 1;
    let magnitude = (byte & 127) >> 1;
    for (let scale = 64; byte > 127; scale *= 128) {
      byte = bytes[offset++] ?? 0;
      magnitude += (byte & 127) * scale;
    }
    last = (isNegative ? -magnitude - 1 : magnitude) + (isDifferences ? last : 0);
    numbers[index] = last;
  }
  return numbers;
}

export async function load(): Promise<{ report: Report; read: ReadColumn }> {
  const [json, bytes] = await Promise.all([unpack("report"), unpack("columns")]);
  const report = JSON.parse(new TextDecoder().decode(json)) as Report;
  return { report, read: (column) => readColumn(bytes, column) };
}
