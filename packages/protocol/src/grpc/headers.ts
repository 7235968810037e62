// The values of gRPC's own headers and trailers.
import { unescape } from "node:querystring";

/** Clients refuse trailers of more than 8 KiB, and then report that instead of the error. */
const LONGEST_DETAILS = 6000;
const LONGEST_TIMEOUT_MS = 99_999_999;
const UNIT_MS: Readonly<Record<string, number>> = { H: 3_600_000, M: 60_000, S: 1000, m: 1, u: 1e-3, n: 1e-6 };

/** A `grpc-timeout`, or nothing for a time too long for its eight digits. */
export function formatTimeout(timeoutMs: number): string | undefined {
  return timeoutMs <= LONGEST_TIMEOUT_MS ? `${timeoutMs}m` : undefined;
}

/** The milliseconds of a `grpc-timeout`, or nothing if it is not one. */
export function parseTimeout(header: string): number | undefined {
  const [, digits, unit] = /^(\d+)\s*([HMSmun])$/.exec(header) ?? [];
  return unit === undefined ? undefined : Number(digits) * UNIT_MS[unit]!;
}

/** An error's text as a `grpc-message`, shortened to fit. */
export function encodeDetails(details: string): string {
  for (let length = LONGEST_DETAILS; ; length = Math.floor(length * 0.8)) {
    // Passing through a Buffer replaces half a surrogate pair, on which the percent-encoder would throw.
    const text = Buffer.from(details.length > length ? `${details.slice(0, length)}...` : details).toString();
    const encoded = encodeURI(text);
    if (encoded.length <= LONGEST_DETAILS) return encoded;
  }
}

/** The text of a `grpc-message`. What is not a valid escape stays as it is. */
export function decodeDetails(header: string): string {
  return unescape(header);
}
