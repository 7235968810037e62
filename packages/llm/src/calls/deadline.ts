import type { CallOptions } from "@x/client";
import { checkDuration } from "@x/client/internal";
import { clockMs } from "@x/protocol/internal";

/** For work of several calls under one `timeoutMs`: gives the options of each, with the time that is left. */
export function shareDeadline<Options extends CallOptions>(options: Options): () => Options {
  const timeoutMs = checkDuration(options.timeoutMs, "timeoutMs");
  if (timeoutMs === undefined) return () => options;
  const deadline = clockMs() + timeoutMs;
  return () => ({ ...options, timeoutMs: Math.max(0, Math.ceil(deadline - clockMs())) });
}
