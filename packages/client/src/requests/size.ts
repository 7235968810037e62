import { isRecord } from "@x/protocol/internal";

/** About how many bytes some inputs hold: close enough for back-pressure, and safe on values not yet checked. */
export function roughByteSize(inputs: unknown): number {
  return isRecord(inputs) ? Object.values(inputs).reduce<number>((total, input) => total + sizeOf(input, 0), 0) : 0;
}

function sizeOf(value: unknown, depth: number): number {
  if (ArrayBuffer.isView(value)) return value.byteLength;
  if (typeof value === "string") return value.length;
  if (typeof value !== "object" || value === null || depth > 8) return 4;
  if (!Array.isArray(value)) return sizeOf(Object.getOwnPropertyDescriptor(value, "data")?.value, depth + 1);
  if (typeof value[0] === "number") return value.length * 4;
  return value.reduce<number>((total, item) => total + sizeOf(item, depth + 1), 0);
}
