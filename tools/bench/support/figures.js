export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return round((sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2, 3);
}

export function round(value, decimals = 2) {
  return Number(value.toFixed(decimals));
}

export function mapValues(record, change) {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, change(value, key)]));
}

/** Steady growth from nothing would give 1.5. */
const levelRatio = 1.2;

/**
 * Whether evenly spaced samples have stopped growing. The first third is left to filling up. Peaks are compared,
 * because a log that is trimmed and a heap that is collected both rise and fall.
 */
export function levelling(values) {
  const third = Math.floor(values.length / 3);
  if (third === 0) return { levelsOff: null };
  const middlePeak = Math.max(...values.slice(-2 * third, -third));
  const lastPeak = Math.max(...values.slice(-third));
  return { levelsOff: lastPeak <= middlePeak * levelRatio, middlePeak, lastPeak };
}
