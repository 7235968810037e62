import { clockOriginMs } from "../platform/index.js";

/** Milliseconds on the machine's monotonic clock, which all of its processes share. Deadlines and traces use it. */
export function clockMs(): number {
  return clockOriginMs + performance.now();
}

/** The longest delay that `setTimeout` takes, about 24 days. Node fires a longer one at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** What `work` gives, or what `onTimeout` gives or throws if that takes longer than `timeoutMs`, which may be endless. */
export async function within<T>(timeoutMs: number, work: Promise<T>, onTimeout: () => T): Promise<T> {
  if (timeoutMs > LONGEST_TIMER_MS) return await work;
  let timer: ReturnType<typeof setTimeout> | undefined;
  const timeout = new Promise((resolve) => (timer = setTimeout(resolve, Math.ceil(timeoutMs))));
  try {
    return await Promise.race([work, timeout.then(onTimeout)]);
  } finally {
    clearTimeout(timer);
  }
}
