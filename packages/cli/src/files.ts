import { constants, existsSync, statSync } from "node:fs";
import { access, mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { buffer } from "node:stream/consumers";
import { invalidArgument, messageOf, quote } from "@x/protocol/internal";
import { decodeText } from "@x/protocol/internal/text";

const SYSTEM_REASONS: Readonly<Record<string, string>> = {
  ENOENT: "there is no such file",
  EISDIR: "it is a folder",
  EEXIST: "a part of its path is a file, not a folder",
  EACCES: "permission is denied",
};

/** A path as messages show it. `-` is standard input. */
export function fileSubject(path: string): string {
  return path === "-" ? "standard input" : quote(path);
}

/** The bytes of a file, or of standard input for `-`. */
export async function readBytes(path: string): Promise<Uint8Array> {
  if (path === "-" && process.stdin.readableEnded) throw invalidArgument("standard input can be read only once");
  try {
    return await (path === "-" ? buffer(process.stdin) : readFile(path));
  } catch (cause) {
    throw invalidArgument(`cannot read ${fileSubject(path)}: ${reasonOf(cause)}`, { cause });
  }
}

/** The text of a file, or of standard input for `-`. */
export async function readText(path: string): Promise<string> {
  return decodeText(await readBytes(path), fileSubject(path));
}

/** Writes a file, and the folders above it. */
export function saveFile(path: string, content: string | readonly Uint8Array[]): Promise<void> {
  return writing(path, () => writeFile(path, content));
}

/** Fails now if {@link saveFile} would fail later. The file itself is not touched. */
export function checkWritable(path: string): Promise<void> {
  return writing(path, async () => {
    if (existsSync(path) && statSync(path).isDirectory()) throw new Error(SYSTEM_REASONS["EISDIR"]);
    await access(existsSync(path) ? path : dirname(path), constants.W_OK);
  });
}

async function writing(path: string, write: () => Promise<void>): Promise<void> {
  try {
    await mkdir(dirname(path), { recursive: true });
    await write();
  } catch (cause) {
    throw invalidArgument(`cannot write ${quote(path)}: ${reasonOf(cause)}`, { cause });
  }
}

function reasonOf(cause: unknown): string {
  return SYSTEM_REASONS[(cause as NodeJS.ErrnoException).code ?? ""] ?? messageOf(cause);
}
