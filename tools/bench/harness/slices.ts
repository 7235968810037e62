/** How much is measured. */
export interface Effort {
  readonly slices: number;
  readonly sliceMs: number;
  /** Only the cells whose name matches. */
  readonly filter: RegExp;
}

/** The middle and the ends of some measurements. */
export interface Summary {
  readonly median: number;
  readonly min: number;
  readonly max: number;
}

/** Summarises measurements. */
export function summarize(values: readonly number[]): Summary {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return {
    median: (sorted[Math.floor(middle)]! + sorted[Math.ceil(middle)]!) / 2,
    min: sorted[0]!,
    max: sorted.at(-1)!,
  };
}

/** A new size or concurrency takes new paths, which V8 compiles over some hundreds of calls. */
export const WARM_ROUNDS = 6;

/**
 * Runs every contender `warmRounds` times, then measures it `slices` times, in a new random order each round, so that
 * a noisy neighbour falls on all of them alike.
 */
export async function interleave<Name extends string>(
  contenders: Readonly<Record<Name, () => Promise<number>>>,
  slices: number,
  warmRounds: number | ((name: string) => number) = 1,
): Promise<Record<Name, Summary>> {
  const entries = Object.entries<() => Promise<number>>(contenders).map(([name, measure]) => ({
    name,
    measure,
    first: -(typeof warmRounds === "number" ? warmRounds : warmRounds(name)),
    values: [] as number[],
  }));
  for (let round = Math.min(0, ...entries.map(({ first }) => first)); round < slices; round++) {
    const shuffled = entries.map((entry) => ({ entry, key: Math.random() })).sort((a, b) => a.key - b.key);
    for (const { entry } of shuffled) {
      if (round < entry.first) continue;
      const value = await entry.measure();
      if (round >= 0) entry.values.push(value);
    }
  }
  return Object.fromEntries(entries.map(({ name, values }) => [name, summarize(values)])) as Record<Name, Summary>;
}
