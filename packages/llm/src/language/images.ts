import { wrongValue } from "@x/client/internal";
import { invalidArgument, toBase64 } from "@x/protocol/internal";

/** How the base64 of each kind of image file begins. */
const MEDIA_TYPES = [
  ["/9j/", "image/jpeg"],
  ["iVBOR", "image/png"],
  ["R0lGO", "image/gif"],
  ["UklGR", "image/webp"],
  ["Qk", "image/bmp"],
] as const;

/** An image in any of its forms, as a `data:` URL with base64 or as an address. */
export function toImageUrl(image: unknown, name: string): string {
  if (image instanceof URL) return toImageUrl(image.href, name);
  if (ArrayBuffer.isView(image) && image.byteLength > 0) {
    return dataUrl(toBase64(new Uint8Array(image.buffer, image.byteOffset, image.byteLength)));
  }
  if (typeof image !== "string") throw wrongValue(name, "an image file's bytes, their base64, or a URL", image);
  if (/^https?:\/\//i.test(image)) return image;
  const header = /^data:([\w.+/-]*)[^,]{0,200};base64,/i.exec(image);
  const base64 = image.slice(header?.[0].length).replace(/\s+/g, "");
  if (/[^A-Za-z0-9+/=]/.test(base64) || base64 === "") {
    throw invalidArgument(`${name} is neither base64 nor a data: URL with base64; for a file, give its bytes`);
  }
  return dataUrl(base64.padEnd(Math.ceil(base64.length / 4) * 4, "="), header?.[1]);
}

function dataUrl(base64: string, mediaType?: string): string {
  const type = mediaType || (MEDIA_TYPES.find(([start]) => base64.startsWith(start))?.[1] ?? "image/jpeg");
  return `data:${type};base64,${base64}`;
}
