// What is added up over samples.

export class Sum {
  /** In a diff, the later recording's. */
  value = 0;
  before = 0;
  /** Thousandths, since a sample stands for a fraction. In a diff, the change in them. */
  milliObjects = 0;
  /** In a diff, the square of the largest change that the luck of sampling explains. */
  noiseSquared = 0;
  /** The part of `value` that was born on the timeline, and its bytes times their age in seconds. */
  dated = 0;
  byteSeconds = 0;
  /** How many of its parts are estimates. */
  estimates = 0;

  add(other: Sum): this {
    this.value += other.value;
    this.before += other.before;
    this.milliObjects += other.milliObjects;
    this.noiseSquared += other.noiseSquared;
    this.dated += other.dated;
    this.byteSeconds += other.byteSeconds;
    this.estimates += other.estimates;
    return this;
  }

  get objects(): number {
    return Math.round(this.milliObjects / 1000);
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

/** Numbered sums in one array, which for many is several times as fast as objects. */
export class SumTable {
  private readonly numbers: Float64Array;

  constructor(length: number) {
    this.numbers = new Float64Array(length * FIELDS);
  }

  put(index: number, sum: Sum): void {
    const { numbers } = this;
    const start = index * FIELDS;
    numbers[start] = sum.value;
    numbers[start + 1] = sum.before;
    numbers[start + 2] = sum.milliObjects;
    numbers[start + 3] = sum.noiseSquared;
    numbers[start + 4] = sum.dated;
    numbers[start + 5] = sum.byteSeconds;
    numbers[start + 6] = sum.estimates;
  }

  at(index: number): Sum {
    const { numbers } = this;
    const start = index * FIELDS;
    const sum = new Sum();
    sum.value = numbers[start] ?? 0;
    sum.before = numbers[start + 1] ?? 0;
    sum.milliObjects = numbers[start + 2] ?? 0;
    sum.noiseSquared = numbers[start + 3] ?? 0;
    sum.dated = numbers[start + 4] ?? 0;
    sum.byteSeconds = numbers[start + 5] ?? 0;
    sum.estimates = numbers[start + 6] ?? 0;
    return sum;
  }

  value(index: number): number {
    return this.numbers[index * FIELDS] ?? 0;
  }

  before(index: number): number {
    return this.numbers[index * FIELDS + 1] ?? 0;
  }

  /** The size of the change, up or down. */
  weight(index: number): number {
    return Math.abs(this.value(index) - this.before(index));
  }

  /** Adds one of `source`'s sums to the one at `index`. */
  add(index: number, source: SumTable, sourceIndex: number): void {
    const { numbers } = this;
    for (let field = 0; field < FIELDS; field++) {
      const place = index * FIELDS + field;
      numbers[place] = (numbers[place] ?? 0) + (source.numbers[sourceIndex * FIELDS + field] ?? 0);
    }
  }

  sumOf(indexes: Int32Array): Sum {
    const total = new SumTable(1);
    for (const index of indexes) total.add(0, this, index);
    return total.at(0);
  }
}

export const newSum = (): Sum => new Sum();

export const largestFirst = <Key>(sums: Map<Key, Sum>): [Key, Sum][] =>
  [...sums].sort(([, one], [, other]) => Math.abs(other.change) - Math.abs(one.change));
