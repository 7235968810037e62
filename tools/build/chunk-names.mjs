import { statSync } from "node:fs";
import { relative, sep } from "node:path";

const MOST_PARTS = 3;

/**
 * Names a chunk for what it holds, so that a stack trace says where it is: a lazily loaded one for the module that is
 * asked for, and a shared one for its largest folders or files, as in `tensor_service_errors`.
 * @param {{ facadeModuleId?: string | null | undefined, moduleIds: string[] }} chunk
 * @returns {string}
 */
export function chunkName({ facadeModuleId, moduleIds }) {
  const own = (facadeModuleId ? [facadeModuleId] : moduleIds).filter((id) => /^[^.\0]/.test(pathOf(id)[0] ?? ""));
  const [first] = own.map(pathOf);
  if (!first) return "bundler-helpers";
  let depth = 0;
  while (depth < first.length && own.every((id) => pathOf(id)[depth] === first[depth])) depth++;

  /** @type {Map<string, number>} */
  const sizes = new Map();
  for (const id of own) {
    const part = pathOf(id)[depth];
    if (part) sizes.set(part, (sizes.get(part) ?? 0) + statSync(id).size);
  }
  const largest = [...sizes].sort(([, a], [, b]) => b - a).slice(0, MOST_PARTS);
  return [...first.slice(0, depth), largest.map(([part]) => part).join("_")].filter(Boolean).join("-");
}

/**
 * A module's folders and name below `dist`. An index file stands for its folder.
 * @param {string} id
 * @returns {string[]}
 */
function pathOf(id) {
  const parts = relative("dist", id).replace(/\.js$/, "").split(sep);
  return parts.length > 1 && parts.at(-1) === "index" ? parts.slice(0, -1) : parts;
}
