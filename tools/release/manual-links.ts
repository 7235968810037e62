// A package's README names pages of the manual as `docs/streams.md`, since a path into the repository would be dead once
// the package is installed. Packing turns those names into links that work.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fromRoot } from "../paths.js";

const PAGE_NAME = /`(docs\/[\w-]+\.md)`/g;
const CODE_OR_LINK = /^```[\s\S]*?^```$|\[((?:[^[\]]|\[[^\]]*\])*)\]\((?![a-z]+:)([^)#]+)(?:#[^)]*)?\)|`[^`\n]*`/gm;

/** Makes each page that a package's README names a link under `base`, and gives the pages. */
export function linkReadme(directory: string, base: string): string[] {
  const file = join(directory, "README.md");
  const pages = new Set<string>();
  const linked = readFileSync(file, "utf8").replace(PAGE_NAME, (name, page: string) => {
    if (!existsSync(fromRoot(page))) throw new Error(`${file} names ${page}, which does not exist`);
    pages.add(page);
    return `[${name}](${base}${page})`;
  });
  writeFileSync(file, linked);
  return [...pages];
}

/** Puts the pages that a package's README names beside it, and links them. Their links to other files become text. */
export function includePages(directory: string): void {
  const pages = linkReadme(directory, "");
  mkdirSync(join(directory, "docs"), { recursive: true });
  for (const page of pages) {
    const text = readFileSync(fromRoot(page), "utf8").replace(CODE_OR_LINK, (all, label?: string, target?: string) =>
      label === undefined || pages.includes(`docs/${target}`) ? all : label,
    );
    writeFileSync(join(directory, page), text);
  }
}
