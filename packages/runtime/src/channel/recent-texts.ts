const LONGEST = 48;
const recent = Array.from({ length: 256 }, () => "");

/**
 * Decodes UTF-8. The same few names come in every message, and one that was seen before costs no call into the runtime
 * and, as a key, no search of its table of strings.
 */
export function readText(bytes: Buffer, start: number, end: number): string {
  if (end - start > LONGEST) return bytes.toString("utf8", start, end);
  let slot = 0;
  for (let index = start; index < end; index++) slot = (slot * 31 + bytes[index]!) & 0xff;
  const known = recent[slot]!;
  return spells(bytes, start, end, known) ? known : (recent[slot] = bytes.toString("utf8", start, end));
}

function spells(bytes: Buffer, start: number, end: number, text: string): boolean {
  if (text.length !== end - start) return false;
  for (let index = 0; index < text.length; index++) {
    const byte = bytes[start + index]!;
    if (byte > 0x7f || byte !== text.charCodeAt(index)) return false;
  }
  return true;
}
