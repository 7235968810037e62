import { InferenceClient } from "@x/client";
import { DirectTransport } from "@x/runtime/internal";
import { InferenceError, type ModelIndexEntry } from "@x/protocol";
import type { FrontEnd } from "../contracts/service.js";
import { beginDirectCall } from "./direct-call.js";
import { shutDown } from "../core/shutdown.js";
import type { Faults } from "../testing/faults.js";
import type { RecordedRequest } from "../testing/recorder.js";
import type { Assembly } from "./assemble.js";
import type { ListenerKind } from "./listeners.js";
import type { ServeOptions } from "./options.js";

/** A running server, as `serve()` gives it. */
export interface Server extends AsyncDisposable {
  /** `host:port`, or `""` when HTTP is switched off. */
  readonly httpAddress: string;
  /** `host:port`, or `""` when gRPC is switched off. */
  readonly grpcAddress: string;
  /** `host:port` of Prometheus's `/metrics`, or `""` when that is switched off. */
  readonly metricsAddress: string;
  /** A client that reaches this server without a socket. It is closed with the server. */
  readonly client: InferenceClient;
  /** Delays, errors and dropped connections, for tests. */
  readonly faults: Faults;
  /** The inference requests received, oldest first. Needs the `record` option. Set its length to 0 to start afresh. */
  readonly requests: RecordedRequest[];
  /** The repository index, as it is now. */
  listModels(): ModelIndexEntry[];
  /** Lets requests in flight finish within `exitTimeoutMs`, cancels the rest, and unloads the models. May be repeated. */
  close(): Promise<void>;
  /** Like `close()`, and returns whether everything finished in time. Only the first call's `timeoutMs` counts. */
  shutdown(options?: { readonly timeoutMs?: number | undefined }): Promise<boolean>;
}

const DEFAULT_EXIT_TIMEOUT_MS = 3000;
let lastServer = 0;

/** A server's public face, and its end. */
export class RunningServer implements Server {
  readonly faults: Faults;
  readonly #assembly: Assembly;
  readonly #options: ServeOptions;
  readonly #frontEnds: ReadonlyMap<ListenerKind, FrontEnd>;
  #client: InferenceClient | undefined;
  #stopped: Promise<boolean> | undefined;

  constructor(assembly: Assembly, options: ServeOptions, frontEnds: ReadonlyMap<ListenerKind, FrontEnd>) {
    this.faults = assembly.faults;
    this.#assembly = assembly;
    this.#options = options;
    this.#frontEnds = frontEnds;
  }

  get httpAddress(): string {
    return this.#frontEnds.get("http")?.address ?? "";
  }

  get grpcAddress(): string {
    return this.#frontEnds.get("grpc")?.address ?? "";
  }

  get metricsAddress(): string {
    return this.#frontEnds.get("metrics")?.address ?? "";
  }

  get client(): InferenceClient {
    const { service, limits } = this.#assembly;
    return (this.#client ??= new InferenceClient(
      new DirectTransport({ address: `memory:${++lastServer}`, service, limits, begin: beginDirectCall }),
      {
        tracer: this.#options.tracer,
      },
    ));
  }

  get requests(): RecordedRequest[] {
    const { recorder } = this.#assembly;
    if (recorder) return recorder.requests;
    throw new InferenceError(
      "FAILED_PRECONDITION",
      "this server does not record requests; start it with serve({ record: true })",
    );
  }

  listModels(): ModelIndexEntry[] {
    return this.#assembly.repository.index(false);
  }

  // Bound, so that it can be handed to a test runner's hook as it is.
  readonly close = async (): Promise<void> => {
    await this.shutdown();
  };

  shutdown({ timeoutMs }: { readonly timeoutMs?: number | undefined } = {}): Promise<boolean> {
    return (this.#stopped ??= this.#stop(timeoutMs ?? this.#options.exitTimeoutMs ?? DEFAULT_EXIT_TIMEOUT_MS));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #stop(timeoutMs: number): Promise<boolean> {
    const { regions, tracing, log } = this.#assembly;
    const endMs = performance.now() + timeoutMs;
    const budget = { timeoutMs, waitsForSequences: this.#options.drainSequences ?? false };
    const isInTime = await shutDown({ ...this.#assembly, frontEnds: [...this.#frontEnds.values()] }, budget);
    // The client may still be reading responses that a model has finished sending.
    const leftMs = Math.max(1, endMs - performance.now());
    await Promise.allSettled([this.#client?.close({ timeoutMs: leftMs }), regions.close(), tracing.close()]);
    log.close();
    return isInTime;
  }
}
