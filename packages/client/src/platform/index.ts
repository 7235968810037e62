import { platform } from "#platform";
import type { Platform } from "./types.js";

export const { eventChannel, lookUp, parseConfigText, printWhole, processId, writeFile }: Platform = platform;
