import { invalidArgument, isRecord } from "@x/protocol/internal";
import type { TypeSignature } from "./signatures.js";

const TOKEN = /\/\/.*|\/\*[^]*?\*\/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|-?[\p{ID_Continue}$]+|[^\s,;]/gu;

/** Reads generated types back. A formatter may have changed their quotes, separators and layout. */
export function readTypes(text: string, subject: string): TypeSignature[] {
  const tokens = (text.match(TOKEN) ?? []).filter((token) => !/^\/[/*]/.test(token));
  let next = 0;
  const refuse = (): never => {
    throw invalidArgument(`${subject} is not in the form that xinfer typegen writes; run it again without --check`);
  };
  const take = (expected?: string): string => {
    const token = tokens[next++];
    return token === undefined || token !== (expected ?? token) ? refuse() : token;
  };
  const until = <T>(end: string, read: () => T): T[] => {
    const items: T[] = [];
    while (tokens[next] !== end) items.push(read());
    next++;
    return items;
  };
  const readMember = (): [string, unknown] => {
    const name = unquote(take()) ?? refuse();
    take(":");
    return [name, readType()];
  };
  const readType = (): unknown => {
    const token = take();
    if (token === "{") return Object.fromEntries(until("}", readMember));
    if (token === "[") return until("]", readType);
    return /^-?\d+$/.test(token) ? Number(token) : token === "true" || (unquote(token) ?? refuse());
  };

  const signatures: TypeSignature[] = [];
  while (next < tokens.length) {
    take("export");
    take("interface");
    const isIndex = take() === "Models";
    const type = readType();
    if (!isIndex) signatures.push(isSignature(type) ? type : refuse());
  }
  return signatures;
}

function isSignature(type: unknown): type is TypeSignature {
  const isTensor = (tensor: unknown): boolean => isRecord(tensor) && Array.isArray(tensor["shape"]);
  const areTensors = (tensors: unknown): boolean => isRecord(tensors) && Object.values(tensors).every(isTensor);
  return (
    isRecord(type) && typeof type["name"] === "string" && areTensors(type["inputs"]) && areTensors(type["outputs"])
  );
}

function unquote(token: string): string | undefined {
  if (!/^["']./.test(token)) return token;
  const body = token.slice(1, -1).replace(/\\.|"/g, (part) => (part === '"' ? '\\"' : part === "\\'" ? "'" : part));
  try {
    return JSON.parse(`"${body}"`) as string;
  } catch {
    return undefined;
  }
}
