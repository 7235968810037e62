import type { CallContext, InferenceError, ServerMetadata } from "@x/protocol";
import { toInferenceError } from "@x/protocol/internal";
import { callsCanWait } from "./platform/index.js";

/** These have the binary extension, and do not list it. */
const UNLISTED_SUPPORT = /^(kserve|OpenVINO Model Server)$/i;

/** What is known of a server: it takes binary tensors, it takes only JSON, or its metadata cannot be had. */
export type TensorForm = "binary" | "json" | "unconfirmed";

/**
 * Finds out whether a server takes binary tensors, from its metadata. Trying would not do: a server without the
 * extension may answer with a bare 500, which does not say whether the model ran.
 */
export class BinarySupport {
  /** Absent until the server has been asked. */
  form: TensorForm | undefined;
  readonly #askServer: (call: CallContext) => Promise<ServerMetadata>;
  #asking: Promise<unknown> | undefined;

  constructor(option: boolean | "auto", askServer: (call: CallContext) => Promise<ServerMetadata>) {
    this.form = option === "auto" ? undefined : option ? "binary" : "json";
    this.#askServer = askServer;
  }

  /** Takes note of the server's metadata, whoever asked for it. */
  learn({ name, extensions }: ServerMetadata): void {
    if (this.form === "binary" || this.form === "json") return;
    this.form = extensions.includes("binary_tensor_data") || UNLISTED_SUPPORT.test(name) ? "binary" : "json";
  }

  /** The form to use. Calls that arrive together share one question; if it fails, each asks with its own headers and time. */
  async discover(call: CallContext): Promise<TensorForm> {
    if (this.#asking && callsCanWait) await call.cancellation.race(this.#asking.catch(() => undefined));
    if (this.form) return this.form;
    const asking = this.#ask(call);
    this.#asking = asking;
    try {
      return await asking;
    } finally {
      if (this.#asking === asking) this.#asking = undefined;
    }
  }

  async #ask({ cancellation, headers, query }: CallContext): Promise<TensorForm> {
    try {
      this.learn(await this.#askServer({ cancellation, headers, query }));
      return this.form!;
    } catch (thrown) {
      const error = toInferenceError(thrown);
      if (error.httpStatus === undefined && !isUnreadable(error)) {
        throw cancellation.reason ?? error.with({ delivery: "not-run" });
      }
      // A gateway may pass inference alone. A refusal that may pass, for want of a token or a server, is not remembered.
      const mayPass = error.code === "UNAVAILABLE" || error.code === "UNAUTHENTICATED";
      return mayPass ? "unconfirmed" : (this.form ??= "unconfirmed");
    }
  }
}

function isUnreadable({ code }: InferenceError): boolean {
  return code === "INTERNAL" || code === "RESOURCE_EXHAUSTED";
}
