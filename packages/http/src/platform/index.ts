import { platform } from "#platform";
import type { Platform } from "./types.js";

export const { callsCanWait, undiciSenders }: Platform = platform;
