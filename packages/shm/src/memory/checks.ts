import { describeValue, invalidArgument, quote } from "@x/protocol/internal";

/** The longest name of an object, without its slash. */
const MAX_KEY_BYTES = process.platform === "darwin" ? 30 : 255;

/** Throws unless `value` is a whole number of at least `least`. */
export function checkCount(name: string, value: number, least = 0): void {
  if (Number.isSafeInteger(value) && value >= least) return;
  throw invalidArgument(
    `${name} must be a whole number from ${least} to ${Number.MAX_SAFE_INTEGER}, but got ${describeValue(value)}`,
  );
}

/** Throws, with the numbers, unless `byteSize` bytes from `offset` lie within the `limit` bytes of `owner`. */
export function checkRange(offset: number, byteSize: number, limit: number, owner: string): void {
  checkCount("offset", offset);
  if (offset <= limit) checkCount("byteSize", byteSize);
  if (offset <= limit && byteSize <= limit - offset) return;
  throw invalidArgument(`${byteSize} bytes at offset ${offset} pass the end of ${owner}, which has ${limit} bytes`);
}

/**
 * The key of a system shared-memory object in its usual form, `/name`. Refuses one that could name anything else,
 * such as a path.
 */
export function normalizeKey(key: string): string {
  const name = typeof key === "string" ? key.replace(/^\/+/, "") : "";
  const length = Buffer.byteLength(name);
  if (length > 0 && length <= MAX_KEY_BYTES && !/[/\0]|^\.\.?$/.test(name)) return `/${name}`;
  throw invalidArgument(
    `invalid shared memory key ${quote(String(key))}: a key is a slash and a name of 1 to ${MAX_KEY_BYTES} bytes ` +
      `(this one has ${length}), with no further slash or NUL, such as "/my_region"`,
  );
}

/** Throws unless `mode` is permission bits under which the owner can still use the object. */
export function checkMode(mode: number): void {
  if (Number.isInteger(mode) && mode >= 0 && mode <= 0o777 && (mode & 0o600) === 0o600) return;
  throw invalidArgument(
    "mode must be permission bits that let the owner read and write, such as 0o600, 0o660 or 0o666, " +
      `but got ${describeValue(mode)}`,
  );
}
