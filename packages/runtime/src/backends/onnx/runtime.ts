import { createRequire } from "node:module";
import { join } from "node:path";
import { InferenceError } from "@x/protocol";
import { isRecord, messageOf } from "@x/protocol/internal";

/** An input or output of a graph. A dimension of any size has a name, or `""`, in place of a number. */
export interface OrtValueInfo {
  readonly name: string;
  readonly isTensor: boolean;
  readonly type?: string;
  readonly shape?: readonly (number | string)[];
}

/** A tensor as the runtime's binding reads and makes it. */
export interface OrtTensor {
  readonly location: string;
  readonly type: string;
  readonly dims: readonly number[];
  readonly data: ArrayBufferView | string[];
}

/** A loaded graph. */
export interface OrtSession {
  readonly inputMetadata: readonly OrtValueInfo[];
  readonly outputMetadata: readonly OrtValueInfo[];
  run(feeds: Record<string, OrtTensor>, fetches: readonly string[]): Promise<Record<string, OrtTensor>>;
  release(): Promise<void>;
}

/** The part of onnxruntime-node that is used. Spelled out here, because that package need not be installed. */
export interface OnnxRuntime {
  readonly InferenceSession: { create(file: string, options: object): Promise<OrtSession> };
}

const PACKAGE = "onnxruntime-node";

/** Loads ONNX Runtime from beside this package, the model or the working directory. */
export function loadOnnxRuntime(modelFile: string): OnnxRuntime {
  // Read when the library loads. Without it, the Linux build reports to its makers.
  process.env["ORT_DISABLE_TELEMETRY"] = "1";
  for (const base of [import.meta.url, modelFile, join(process.cwd(), "package.json")]) {
    try {
      return createRequire(base)(PACKAGE) as OnnxRuntime;
    } catch (cause) {
      if (isRecord(cause) && cause["code"] === "MODULE_NOT_FOUND" && messageOf(cause).includes(`'${PACKAGE}'`))
        continue;
      throw new InferenceError("INTERNAL", `${PACKAGE} is installed but does not load: ${messageOf(cause)}`, { cause });
    }
  }
  throw new InferenceError(
    "FAILED_PRECONDITION",
    `ONNX models need the ${PACKAGE} package, which is not installed; run: ONNXRUNTIME_NODE_INSTALL=skip npm install ${PACKAGE}`,
  );
}
