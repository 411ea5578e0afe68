// What is added up over samples.

export class Sum {
  /** In a diff, the later recording's. */
  value = 0;
  before = 0;
  /** In a diff, the change in them. */
  objects = 0;
  /** In a diff, the square of the largest change that the luck of sampling explains. */
  noiseSquared = 0;
  /** The part of `value` that was born on the timeline, and its bytes times their age in seconds. */
  dated = 0;
  byteSeconds = 0;
  isEstimate = false;

  add(other: Sum): this {
    this.value += other.value;
    this.objects += other.objects;
    this.before += other.before;
    this.noiseSquared += other.noiseSquared;
    this.dated += other.dated;
    this.byteSeconds += other.byteSeconds;
    this.isEstimate ||= other.isEstimate;
    return this;
  }

  /** Outside a diff, this is the value. */
  get change(): number {
    return this.value - this.before;
  }

  /** The change, or 0 if it is within sampling noise. */
  get realChange(): number {
    return this.change ** 2 > this.noiseSquared ? this.change : 0;
  }

  /** The mean age of a byte in seconds, or infinity if most of them are older than the timeline. */
  get age(): number {
    return this.dated * 2 > this.value ? this.byteSeconds / this.dated : Infinity;
  }
}

const FIELDS = 7;

/** Numbered sums, for adding one sum to many of them. That is several times as fast in one array as in objects. */
export class SumTable {
  private readonly numbers: Float64Array;

  constructor(length: number) {
    this.numbers = new Float64Array(length * FIELDS);
  }

  add(sum: Sum, indexes: number[]): void {
    const { numbers } = this;
    const fields = [sum.value, sum.before, sum.objects, sum.noiseSquared, sum.dated, sum.byteSeconds, +sum.isEstimate];
    fields.forEach((amount, field) => {
      if (amount === 0) return;
      for (const index of indexes) numbers[index * FIELDS + field] = (numbers[index * FIELDS + field] ?? 0) + amount;
    });
  }

  at(index: number): Sum {
    const field = (number: number) => this.numbers[index * FIELDS + number] ?? 0;
    const sum = new Sum();
    sum.value = field(0);
    sum.before = field(1);
    sum.objects = field(2);
    sum.noiseSquared = field(3);
    sum.dated = field(4);
    sum.byteSeconds = field(5);
    sum.isEstimate = field(6) > 0;
    return sum;
  }
}

export const total = (sums: Iterable<Sum>): Sum => {
  const all = new Sum();
  for (const sum of sums) all.add(sum);
  return all;
};

/** The entry for `key`, which is made if there is none. */
export function entry<Key, Value>(map: Map<Key, Value>, key: Key, make: () => Value): Value {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}

export const newSum = (): Sum => new Sum();

export const largestFirst = <Key>(sums: Map<Key, Sum>): [Key, Sum][] =>
  [...sums].sort(([, one], [, other]) => Math.abs(other.change) - Math.abs(one.change));
