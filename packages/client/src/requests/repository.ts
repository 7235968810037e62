import type { LoadModelRequest } from "@x/protocol";
import { encodeUtf8, invalidArgument, quote, setOwn } from "@x/protocol/internal";
import { checkName, isKeyed, wrongValue } from "../options/check.js";
import type { LoadModelOptions } from "../options/types.js";
import { parseConfigText } from "../platform/index.js";

/** Checks the arguments of `loadModel`. It is a promise only when the config has to be turned into JSON. */
export function buildLoadRequest(
  name: string,
  options: LoadModelOptions,
): LoadModelRequest | Promise<LoadModelRequest> {
  const model = checkName(name, "the model name");
  const { config } = options;
  const files = options.files === undefined ? undefined : checkFiles(options.files);
  if (config === undefined) {
    if (files)
      throw invalidArgument("loadModel needs a config to go with files, since they replace the model's folder");
    return { model };
  }
  if (typeof config === "string" && config.trimStart().startsWith("{")) return { model, config, files };
  if (typeof config !== "string" && !isKeyed(config)) throw wrongValue("config", "an object or text", config);
  return import("@x/protocol/internal/config").then(async ({ modelConfigFromJson, modelConfigToJson }) => {
    const checked = typeof config === "string" ? await parseConfigText(config) : modelConfigFromJson(config);
    return { model, config: JSON.stringify(modelConfigToJson(checked, { omitDefaults: true })), files };
  });
}

function checkFiles(files: unknown): LoadModelRequest["files"] {
  if (!isKeyed(files))
    throw wrongValue("files", 'an object of path to bytes, such as { "1/model.onnx": bytes }', files);
  const checked: Record<string, Uint8Array> = {};
  for (const [path, content] of Object.entries(files)) {
    const view = typeof content === "string" ? encodeUtf8(content) : content;
    if (!ArrayBuffer.isView(view)) throw wrongValue(`file ${quote(path)}`, "bytes or text", content);
    // The Python client has its users write the wire's prefix.
    setOwn(checked, path.replace(/^file:/, ""), new Uint8Array(view.buffer, view.byteOffset, view.byteLength));
  }
  return Object.keys(checked).length > 0 ? checked : undefined;
}
