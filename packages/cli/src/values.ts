import { InvalidArgumentError } from "commander";

/** Reads a boolean in any of `tritonserver`'s spellings. */
export function parseBoolean(text: string): boolean {
  if (/^(true|on|1)$/i.test(text)) return true;
  if (/^(false|off|0)$/i.test(text)) return false;
  throw new InvalidArgumentError("Use true or false.");
}

/** A reader of whole numbers in a range. */
export function wholeNumber(least = 0, most = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^-?\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(
      `Use a whole number from ${least} ${most === Number.MAX_SAFE_INTEGER ? "up" : `to ${most}`}.`,
    );
  };
}

/** Reads a number such as `0.7` or `-1`. */
export function decimalNumber(text: string): number {
  if (/^-?(\d+\.?\d*|\.\d+)$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Use a number with a decimal point, such as 0.7.");
}

/** A reader of one of a few words, in any case. */
export function oneOf<const Word extends string>(...words: Word[]): (text: string) => Word {
  return (text) => {
    const word = words.find((candidate) => candidate.toLowerCase() === text.toLowerCase());
    if (word === undefined) throw new InvalidArgumentError(`Use one of ${words.join(", ")}.`);
    return word;
  };
}

const UNIT_MS: Readonly<Record<string, number>> = { ms: 1, s: 1000, m: 60_000 };

/** Reads a time such as `500ms`, `2.5s` or `1m`, as milliseconds. A bare number could mean either, and is refused. */
export function parseDuration(text: string): number {
  const [, amount, unit = ""] = /^(\d+(?:\.\d+)?)(ms|s|m)$/.exec(text) ?? [];
  const durationMs = Math.round(Number(amount) * (UNIT_MS[unit] ?? Number.NaN));
  if (durationMs >= 1 && durationMs < 2 ** 31) return durationMs;
  throw new InvalidArgumentError("Use a time with its unit, such as 500ms or 5s.");
}
