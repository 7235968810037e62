/** The version of the channel's format. A host refuses a model process that says another in its `hello`. */
export const CHANNEL_VERSION = 1;

/** What a host passes to `node`, before the file of `@x/runtime/process`. */
export const MODEL_PROCESS_FLAGS: readonly string[] = [
  // Under this export condition `@x/stub` is the model API alone, without the server.
  "--conditions=xinfer-stub",
  // A `model.js` may be an ES module, whatever package the repository lies in.
  "--disable-warning=MODULE_TYPELESS_PACKAGE_JSON",
  // For collecting the inputs that a model has dropped, before they add up.
  "--expose-gc",
  // V8 counts buffers against a small heap's limit, and would otherwise run a full collection for every large tensor.
  "--initial-old-space-size=64",
];

/** The descriptors that a model process inherits. */
export const SOCKET_DESCRIPTOR = 3;
export const POOL_DESCRIPTOR = 4;
