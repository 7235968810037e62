import type { Endpoint, SharedStream, Transport, TransportSettings } from "@x/client";
import {
  type CallContext,
  InferenceError,
  type InferRequest,
  type InferResponse,
  type LoadModelRequest,
  type Operation,
  type RequestOf,
  type ResponseOf,
} from "@x/protocol";
import { clockMs, toInferenceError } from "@x/protocol/internal";
import {
  type AdminOperation,
  decodeInferResponse,
  type EncodedMessage,
  encodeInferRequest,
  loadAdminCodecs,
  malformedReply,
  METHOD_PATHS,
  type StreamReply,
} from "@x/protocol/grpc";
import { ChannelSet } from "./calls/connection.js";
import { unaryCall } from "./calls/unary.js";
import type { GrpcOptions } from "./options.js";
import { MultiplexedStream } from "./streams/shared-stream.js";
import { singleStream } from "./streams/single-stream.js";
import { type ReadConfig, StreamPool } from "./streams/stream-pool.js";

/** The extension by which KServe's Python server is known. */
const KSERVE_REPOSITORY = "model_repository_extension";

/** The way to one server over gRPC. */
export class GrpcTransport implements Transport {
  readonly address: string;
  readonly #connection: ChannelSet;
  readonly #pool: StreamPool | undefined;
  readonly #readConfig: ReadConfig = (model, call) => this.#admin("modelConfig", model, call);
  #isKServe: boolean | undefined;

  constructor(endpoint: Endpoint, settings: TransportSettings, options: GrpcOptions) {
    this.address = endpoint.address;
    this.#connection = new ChannelSet(endpoint, settings, options);
    if (options.reuseStreams) this.#pool = new StreamPool(this.#connection, this.#readConfig);
  }

  unary<Name extends Operation>(
    operation: Name,
    request: RequestOf<Name>,
    call: CallContext,
  ): Promise<ResponseOf<Name>> {
    if (operation === "infer") return this.#infer(request as InferRequest, call);
    if (operation === "loadModel" || operation === "unloadModel")
      return this.#changeModel(operation, request as LoadModelRequest, call);
    return this.#admin(operation as AdminOperation, request as RequestOf<AdminOperation>, call);
  }

  inferStream(request: InferRequest, call: CallContext): AsyncIterable<InferResponse> {
    return singleStream(this.#connection, request, call);
  }

  /** Opens a call that many requests share. */
  openStream(call: CallContext): SharedStream {
    return new MultiplexedStream(this.#connection, call, this.#readConfig);
  }

  async close(): Promise<void> {
    this.#pool?.close();
    await this.#connection.close();
  }

  async #infer(request: InferRequest, call: CallContext): Promise<InferResponse> {
    const { span, cancellation } = call;
    const encodeStart = span ? clockMs() : 0;
    // On a reused stream, the final flag is how a model that turns out to be decoupled is noticed even if it sends nothing.
    const message = encodeInferRequest(request, this.#pool !== undefined);
    const networkStart = span ? clockMs() : 0;
    span?.record("encode", encodeStart, networkStart, { bytes: message.length });

    let reply: StreamReply | Uint8Array | undefined;
    try {
      if (this.#pool) reply = await this.#pool.exchange(request, message, call);
      if (!reply) {
        const unary = this.#pool ? encodeInferRequest(request) : message;
        reply = await unaryCall(this.#connection, METHOD_PATHS.infer, unary, call, request);
      }
    } catch (error) {
      throw this.#connection.sequences.explain(request, toInferenceError(error));
    }
    // A call that has been given up must not write to its `into` arrays.
    cancellation.throwIfCancelled();

    const decodeStart = span ? clockMs() : 0;
    span?.record("network", networkStart, decodeStart);
    try {
      const response =
        "read" in reply
          ? reply.read(request.outputs)
          : decodeInferResponse(reply, request.outputs, this.#connection.decoding);
      span?.record("decode", decodeStart, clockMs());
      return response;
    } catch (error) {
      throw toInferenceError(error).with({ delivery: "answered" });
    }
  }

  async #admin<Name extends AdminOperation>(
    operation: Name,
    request: RequestOf<Name>,
    call: CallContext,
    message?: EncodedMessage,
  ): Promise<ResponseOf<Name>> {
    const codecs = (await loadAdminCodecs()).ADMIN_CODECS[operation];
    const reply = await unaryCall(
      this.#connection,
      METHOD_PATHS[operation],
      message ?? codecs.request.encode(request),
      call,
    );
    try {
      return codecs.response.decode(reply);
    } catch (error) {
      throw malformedReply(error);
    }
  }

  /**
   * KServe has the model's name in field 1 of these requests, where Triton has a repository's. Neither form is safe to
   * try on the other server, so the server is first asked what it is.
   */
  async #changeModel(
    operation: "loadModel" | "unloadModel",
    request: LoadModelRequest,
    call: CallContext,
  ): Promise<void> {
    this.#isKServe ??= await this.#admin("serverMetadata", {}, call).then(
      ({ extensions }) => extensions.includes(KSERVE_REPOSITORY),
      () => undefined,
    );
    let message: EncodedMessage | undefined;
    if (this.#isKServe) {
      if (request.config !== undefined || request.files) {
        throw new InferenceError("UNIMPLEMENTED", `${this.address} cannot load a model with a config or files`, {
          delivery: "not-run",
        });
      }
      message = (await loadAdminCodecs()).ADMIN_CODECS.modelReady.request.encode({ model: request.model, version: "" });
    }
    try {
      await this.#admin(operation, request, call, message);
    } finally {
      this.#pool?.forgetModels();
    }
  }
}
