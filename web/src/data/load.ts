// Unpacks the data in the page.

import type { Column, Report } from "./report";

/** That of the deflate format. */
const MAX_RATIO = 1032;

/** Reads zigzag varints. */
export class Columns {
  constructor(private readonly bytes: Uint8Array) {}

  /** For sizes and times, which bit operators would cut to 32 bits. */
  numbers({ offset, length, isDifferences }: Column): Float64Array {
    const { bytes } = this;
    const numbers = new Float64Array(length);
    for (let index = 0; index < length; index++) {
      let byte = bytes[offset++] ?? 0;
      const isNegative = byte & 1;
      let magnitude = (byte & 127) >> 1;
      for (let scale = 64; byte > 127; scale *= 128) {
        byte = bytes[offset++] ?? 0;
        magnitude += (byte & 127) * scale;
      }
      numbers[index] = isNegative ? -magnitude - 1 : magnitude;
    }
    if (isDifferences) accumulate(numbers);
    return numbers;
  }

  /** For numbers that index arrays. These are most, and are read several times as fast. */
  indexes({ offset, length, isDifferences }: Column): Int32Array {
    const { bytes } = this;
    const indexes = new Int32Array(length);
    let last = 0;
    for (let index = 0; index < length; index++) {
      let byte = bytes[offset++] ?? 0;
      let zigzag = byte & 127;
      for (let shift = 7; byte > 127; shift += 7) {
        byte = bytes[offset++] ?? 0;
        zigzag |= (byte & 127) << shift;
      }
      last = (((zigzag >>> 1) ^ (0 - (zigzag & 1))) + (isDifferences ? last : 0)) | 0;
      indexes[index] = last;
    }
    return indexes;
  }
}

function accumulate(numbers: Float64Array) {
  for (let index = 1; index < numbers.length; index++)
    numbers[index] = (numbers[index] ?? 0) + (numbers[index - 1] ?? 0);
}

/** The data is missing or fails its checksum. */
export class DamagedFile extends Error {}

function decodeBase64(text: string): Uint8Array<ArrayBuffer> {
  // Browsers have had this since 2025, and it is many times as fast.
  const { fromBase64 } = Uint8Array as { fromBase64?: (text: string) => Uint8Array<ArrayBuffer> };
  if (fromBase64) return fromBase64(text);
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

/** Unpacks into one buffer of the right size, since fresh memory is what takes longest. */
async function gunzip(packed: Uint8Array<ArrayBuffer>): Promise<Uint8Array> {
  const { readable, writable } = new DecompressionStream("gzip");
  const writer = writable.getWriter();
  const read = async () => {
    // The format ends with the size. In a file that was cut that is any number, but no data shrinks by more than this.
    const size = new DataView(packed.buffer).getUint32(packed.length - 4, true);
    const bytes = new Uint8Array(Math.min(size, packed.length * MAX_RATIO));
    const reader = readable.getReader();
    for (let end = 0, part = await reader.read(); !part.done; part = await reader.read()) {
      bytes.set(part.value, end);
      end += part.value.length;
    }
    return bytes;
  };
  const [bytes] = await Promise.all([read(), writer.write(packed), writer.close()]);
  return bytes;
}

async function unpack(id: string): Promise<Uint8Array> {
  try {
    return await gunzip(decodeBase64(document.getElementById(id)?.textContent ?? ""));
  } catch (cause) {
    throw new DamagedFile(id, { cause });
  }
}

export async function load(): Promise<{ report: Report; columns: Columns }> {
  const [json, bytes] = await Promise.all([unpack("report"), unpack("columns")]);
  return { report: JSON.parse(new TextDecoder().decode(json)) as Report, columns: new Columns(bytes) };
}
