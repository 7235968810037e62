import { invalidArgument, quote } from "@x/protocol/internal";

/** The form of most models' special tokens, which also covers those that a template builds from a role's name. */
const BARRED = String.raw`<[|｜][^\s|｜<>]{1,64}[|｜]>`;
const IS_BARRED = new RegExp(`^${BARRED}$`, "u");
/** Tags in a template's own text, such as `[INST]`, `<<SYS>>` and `<tool_response>`, which need not be single tokens. */
const TAGS = /<<\/?[A-Z]+>>|<\/?[a-z][a-z_]*>|\[\/?[A-Z][A-Z_]+\]/g;
/** Templates look for these in an assistant's earlier turns, and they cannot end a turn. */
const HARMLESS = new Set(["<think>", "</think>"]);
const ZERO_WIDTH_SPACE = "\u200B";

/**
 * Makes the function that keeps a message's text from being read as a template's markup. A server finds special tokens
 * anywhere in a prompt, so a zero-width space goes after the first character of each.
 */
export function createEscaper(template: string, specialTokens: readonly string[]): (text: string) => string {
  const tokens = [...new Set([...specialTokens, ...(template.match(TAGS) ?? [])])].filter(
    (token) => token.trim() !== "" && !HARMLESS.has(token) && !IS_BARRED.test(token),
  );
  const literals = tokens.map((token) => token.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  // Each match is one character long, so tokens that overlap are all found.
  const starts = new RegExp(`(?=${[BARRED, ...literals].join("|")}).`, "gsu");
  const singles = new Set(tokens.filter((token) => /^.$/su.test(token)));
  return (text) =>
    text.replace(starts, (first) => {
      if (!singles.has(first)) return first + ZERO_WIDTH_SPACE;
      throw invalidArgument(`a message holds ${quote(first)}, which the model reads as a special token; remove it`);
    });
}
