// Helpers that the main entry point exported in a release. They stay so that programs keep working; add none.
export {
  /** @deprecated Internal to xinfer. */
  buildInferRequest,
  /** @deprecated Internal to xinfer. */
  checkCount,
  /** @deprecated Internal to xinfer. */
  checkFlag,
  /** @deprecated Internal to xinfer. */
  checkOptionNames,
  /** @deprecated Internal to xinfer. */
  wrongValue,
} from "./internal.js";
