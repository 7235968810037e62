import { oneLine } from "@x/protocol/internal";
import { stringifyJson } from "@x/protocol/http";

/** Writes to stdout and waits for its reader. Gives `false` once the reader has left, as `head` does. */
export function offer(data: string | Uint8Array): Promise<boolean> {
  return new Promise((resolve) => process.stdout.write(data, (error) => resolve(!error)));
}

/** Writes to stdout, whether or not anyone still reads. */
export async function print(data: string): Promise<void> {
  await offer(data);
}

/** Prints exact JSON: 64-bit integers keep every digit. */
export function printJson(value: unknown): Promise<void> {
  return print(`${stringifyJson(value, { indent: 2 })}\n`);
}

/** Tells the user something on stderr, where it does not mix with the data. */
export function note(message: string): void {
  process.stderr.write(`${oneLine(message)}\n`);
}

/** "1 model" or "2 models". */
export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
