import type { TokenLogprob } from "../language/types.js";

interface Candidate {
  readonly logprob: number | null;
  readonly rank: number | null;
  readonly decoded_token: string | null;
}

/** A token id as a key, any other string, or a number that only Python's JSON has. */
const PARTS = /"(\d+)"\s*:|"[^"\\]*(?:\\.[^"\\]*)*"|(-Infinity)|(NaN)/g;

/** Reads vLLM's `logprobs` output: for each token, a map from id to candidate, with the sampled one first. */
export function readLogprobs(json: string | undefined, topCount: number): TokenLogprob[] | undefined {
  if (json === undefined) return undefined;
  // JSON.parse would sort integer keys, and lose which one came first.
  const ordered = json.replace(PARTS, (part, id?: string, infinity?: string, nan?: string) =>
    id ? `"#${id}":` : infinity ? "-1e999" : nan ? "null" : part,
  );
  const tokens = JSON.parse(ordered) as Record<string, Candidate>[] | null;
  return tokens?.map((byId) => {
    const candidates = Object.entries(byId).map(([key, { logprob, decoded_token: token }]) => ({
      ...(typeof token === "string" && { token }),
      id: Number(key.slice(1)),
      logprob: logprob ?? NaN,
    }));
    const sampled = candidates[0]!;
    if (topCount === 0) return sampled;
    return { ...sampled, top: candidates.sort((a, b) => b.logprob - a.logprob).slice(0, topCount) };
  });
}
