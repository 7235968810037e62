import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

/** What has not happened by then counts as lost. */
export const PATIENCE_MS = 60_000;

/** Waits until something holds, and fails with `otherwise` if it never does. */
export async function eventually(otherwise: string, holds: () => boolean | Promise<boolean>): Promise<void> {
  for (const startMs = Date.now(); !(await holds()); await sleep(20)) {
    assert.ok(Date.now() - startMs < PATIENCE_MS, otherwise);
  }
}
