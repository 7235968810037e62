import { extname, join } from "node:path";
import type { ModelConfig } from "@x/protocol";
import { closestMatch, quote } from "@x/protocol/internal";
import { MODEL_FILE_NAMES } from "@x/runtime/internal";
import { listFiles, resolveInside, statOf } from "./files.js";
import type { ConfigProblem } from "./problems.js";

/** The backends that this server has. */
export type Backend = "node" | "onnxruntime";

/** Each backend's default files. The others are known so that their models are reported as what they are. */
const DEFAULT_FILES = new Map<string, readonly string[]>([
  ["node", MODEL_FILE_NAMES],
  ["onnxruntime", ["model.onnx"]],
  ["python", ["model.py"]],
  ["tensorrt", ["model.plan"]],
  ["pytorch", ["model.pt"]],
  ["tensorflow", ["model.savedmodel", "model.graphdef"]],
  ["openvino", ["model.xml"]],
]);
const BACKEND_BY_PLATFORM = new Map([
  ["onnxruntime_onnx", "onnxruntime"],
  ["tensorrt_plan", "tensorrt"],
  ["pytorch_libtorch", "pytorch"],
  ["tensorflow_savedmodel", "tensorflow"],
  ["tensorflow_graphdef", "tensorflow"],
]);

/** Whether this server can run a backend's models. */
export function isBackend(name: string): name is Backend {
  return name === "node" || name === "onnxruntime";
}

/** Whether a config describes an ensemble. */
export function isEnsemble(config: ModelConfig): boolean {
  return config.platform === "ensemble" || config.ensembleScheduling !== undefined;
}

/** A config's backend and platform, inferred as Triton does where it gives neither. */
export function chooseBackend(
  config: ModelConfig,
  versionDirectory: string | undefined,
): Pick<ModelConfig, "backend" | "platform"> | ConfigProblem {
  const { platform } = config;
  if (isEnsemble(config)) {
    if (config.backend) return { path: ["backend"], message: "an ensemble takes no backend; remove it" };
    if (platform && platform !== "ensemble")
      return { path: ["platform"], message: 'ensemble_scheduling needs platform "ensemble"' };
    if (!config.ensembleScheduling)
      return { path: ["platform"], message: "an ensemble must specify ensemble_scheduling" };
    return { backend: "", platform: "ensemble" };
  }
  const implied = BACKEND_BY_PLATFORM.get(platform);
  const backend = config.backend || implied || platform || inferBackend(config, versionDirectory);
  if (!backend) {
    return {
      path: ["backend"],
      message: `cannot tell the backend of model ${quote(config.name)}: put a model.ts or a model.onnx in its version folder, or set backend${otherModelFile(versionDirectory)}`,
    };
  }
  if (implied && implied !== backend) {
    return { path: ["platform"], message: `unexpected platform type ${quote(platform)} for backend ${quote(backend)}` };
  }
  return { backend, platform: backend === "onnxruntime" ? "onnxruntime_onnx" : platform };
}

/** Why a model of a backend that this server lacks is unavailable. */
export function describeMissingBackend(backend: string, versionDirectory: string | undefined): string {
  const meant =
    closestMatch(backend, ["node", "onnxruntime"]) ?? (/^(onnx|ort)/i.test(backend) ? "onnxruntime" : undefined);
  const hint = meant
    ? `did you mean "${meant}"?`
    : (fittingBackend(versionDirectory) ?? 'this server has "node" and "onnxruntime"');
  return `unable to find backend ${quote(backend)}; ${hint}`;
}

/** The file that holds one version of a model. */
export function findModelFile(backend: Backend, config: ModelConfig, versionDirectory: string): string | ConfigProblem {
  const path = ["defaultModelFilename"];
  const names = config.defaultModelFilename ? [config.defaultModelFilename] : DEFAULT_FILES.get(backend)!;
  for (const name of names) {
    let file = resolveInside(versionDirectory, name);
    if (!file) return { path, message: `default_model_filename ${quote(name)} must lie inside the version folder` };
    if (backend === "onnxruntime" && statOf(file)?.isDirectory()) file = join(file, "model.onnx");
    if (statOf(file)?.isFile()) return file;
  }
  const wanted = names.slice(0, 3).map(quote).join(" or ");
  const fitting = config.defaultModelFilename ? undefined : fittingBackend(versionDirectory);
  const hint = fitting ? `; ${fitting}` : otherModelFile(versionDirectory);
  return { path, message: `there is no ${wanted} in ${quote(versionDirectory)}${hint}` };
}

/** What to write, when a version folder has the model file of one of this server's backends. */
function fittingBackend(versionDirectory: string | undefined): string | undefined {
  for (const backend of ["node", "onnxruntime"]) {
    const file = DEFAULT_FILES.get(backend)!.find((name) => versionDirectory && statOf(join(versionDirectory, name)));
    if (file) return `to run the ${file} in its version folder, write backend: "${backend}" in config.pbtxt`;
  }
  return undefined;
}

/** The end of a message, when a version folder has what looks like a model under another name. */
function otherModelFile(versionDirectory: string | undefined): string {
  const found = versionDirectory && listFiles(versionDirectory).find((name) => /\.(onnx|[mc]?[jt]s)$/.test(name));
  return found ? `; to use ${quote(found)}, rename it or set default_model_filename` : "";
}

function inferBackend({ name, defaultModelFilename }: ModelConfig, versionDirectory: string | undefined): string {
  const find = (matches: (file: string) => unknown) => [...DEFAULT_FILES].find(([, files]) => files.some(matches))?.[0];
  return (
    find((file) => extname(file) === extname(defaultModelFilename)) ??
    find((file) => versionDirectory && statOf(join(versionDirectory, file))) ??
    // A dot in a name such as "bert-1.5" does not name a backend.
    /\.([a-z]\w*)$/.exec(name)?.[1] ??
    ""
  );
}
