// The ledger's table for a range. The command has worked out every edge, and this only looks them up.

import type { Columns } from "../data/load";
import { HOLDING_FIELDS, type HoldingField, type LedgerData, type LedgerRow } from "../data/report";
import type { Range } from "./range";

export type Holding = { name: string; change: number; parts: Holding[] } & Record<HoldingField, number>;

export interface Holdings {
  /** Every owner that has anything or has changed, largest first. */
  owners: Holding[];
  total: Holding;
  /** Says so if the changes are interpolated. */
  note: string | null;
}

export type Ledger = (range: Range) => Holdings;

const footprint = (holding: Holding) => holding.resident + holding.swap + holding.hugetlb;
const hasAny = (holding: Holding) => holding.change !== 0 || HOLDING_FIELDS.some((field) => holding[field] > 0);

function readRow(row: LedgerRow, columns: Columns): (range: Range) => Holding {
  const levels = columns.numbers(row.level);
  const fields = HOLDING_FIELDS.map((field) => [field, columns.numbers(row[field])] as const);
  const parts = (row.parts ?? []).map((part) => readRow(part, columns));
  return (range) => ({
    name: row.name,
    change: (levels[range.to] ?? 0) - (levels[range.from ?? 0] ?? 0),
    parts: parts
      .map((part) => part(range))
      .filter(hasAny)
      .sort((one, other) => footprint(other) - footprint(one)),
    ...(Object.fromEntries(fields.map(([field, sizes]) => [field, sizes[range.to] ?? 0])) as Record<
      HoldingField,
      number
    >),
  });
}

export function readLedger(data: LedgerData, columns: Columns): Ledger {
  const owners = data.owners.map((row) => readRow(row, columns));
  const total = readRow(data.total, columns);
  const isInterpolated = columns.indexes(data.isInterpolated);
  return (range) => {
    const present = owners.map((owner) => owner(range)).filter(hasAny);
    return {
      owners: present.sort((one, other) => footprint(other) - footprint(one)),
      total: total(range),
      note: isInterpolated[range.from ?? 0] || isInterpolated[range.to] ? data.interpolated : null,
    };
  };
}
