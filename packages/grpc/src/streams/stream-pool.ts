import {
  type CallContext,
  InferenceError,
  type InferRequest,
  type ModelConfig,
  type ModelReference,
} from "@x/protocol";
import { clockMs, quote, toInferenceError } from "@x/protocol/internal";
import { type EncodedMessage, malformedReply, type StreamReply } from "@x/protocol/grpc";
import type { ChannelSet } from "../calls/connection.js";
import { type Headers, sameHeaders } from "../calls/headers.js";
import type { ManagedChannel } from "../calls/managed-channel.js";
import { ReusedStream } from "./reused-stream.js";

/** An open stream keeps the process alive and holds up the server's exit, so one unused for this long is ended. */
const SWEEP_MS = 100;
/** A stream that is always busy would never let go of a connection that the server has asked us to leave. */
const LONGEST_LIFE_MS = 5000;
/** Proxies commonly allow 100 to 128 streams on a connection. More calls than this at once are unary. */
const MOST_STREAMS = 96;
const MOST_MODELS = 4096;
/** How long calls stay unary after a server has shown that it cannot take them on streams. */
const UNARY_FOR_MS = 60_000;

/** Asks the server for a model's config. */
export type ReadConfig = (model: ModelReference, context: CallContext) => Promise<ModelConfig>;

/** The streams behind `reuseStreams`, and the decision whether a call may use one. */
export class StreamPool {
  readonly #connection: ChannelSet;
  readonly #readConfig: ReadConfig;
  /** The models that are known to send exactly one response. */
  readonly #plainModels = new Set<string>();
  /** The streams that are free, the least recently used first. */
  readonly #idle: ReusedStream[] = [];
  /** How many of those have not been used since the last sweep. */
  #untouched = 0;
  #sweep: NodeJS.Timeout | undefined;
  #busy = 0;
  #unaryUntilMs = 0;
  #headers: Headers;
  #otherHeaders: Headers | null = null;

  constructor(connection: ChannelSet, readConfig: ReadConfig) {
    this.#connection = connection;
    this.#readConfig = readConfig;
  }

  /** Runs a request on a stream. Gives nothing, and has run nothing, when it has to be a unary call instead. */
  async exchange(
    request: InferRequest,
    message: EncodedMessage,
    context: CallContext,
  ): Promise<StreamReply | undefined> {
    if (context.compression || clockMs() < this.#unaryUntilMs || !this.#hasUsualHeaders(context.headers))
      return undefined;
    const key = `${request.version}/${request.model}`;
    if (!this.#plainModels.has(key) && !(await this.#learnPlain(key, request, context))) return undefined;
    if (this.#busy >= MOST_STREAMS) return undefined;
    context.cancellation.throwIfCancelled();
    const frame = this.#connection.frame(message);

    const stream = this.#take(this.#connection.channelFor(undefined, request), context.headers);
    this.#busy++;
    try {
      const reply = await stream.exchange(frame, context);
      if (reply.error) throw reply.error;
      if (reply.final === false || reply.endOnly) throw decoupledError(request.model);
      if (reply.id !== request.id)
        throw malformedReply(`it is for request ${quote(reply.id)}, not ${quote(request.id)}`);
      this.#putBack(stream);
      return reply;
    } catch (thrown) {
      const error = toInferenceError(thrown);
      stream.cancel(error);
      if (error.code === "NOT_FOUND" || error.code === "UNIMPLEMENTED") this.#plainModels.delete(key);
      if (!refusesStreams(error)) throw error;
      this.#unaryUntilMs = clockMs() + UNARY_FOR_MS;
      return undefined;
    } finally {
      this.#busy--;
    }
  }

  /** Forgets what is known about the models, one of which is being loaded or unloaded. */
  forgetModels(): void {
    this.#plainModels.clear();
  }

  /** Half-closes the free streams. */
  close(): void {
    this.#untouched = this.#idle.length;
    this.#endUntouched();
  }

  /** A stream has one set of headers. Others are a call's own, until two calls in a row have them: a new token, say. */
  #hasUsualHeaders(headers: Headers): boolean {
    const unused = this.#busy === 0 && this.#idle.length === 0;
    const usual =
      sameHeaders(headers, this.#headers) ||
      (unused && this.#plainModels.size === 0) ||
      (this.#otherHeaders !== null && sameHeaders(headers, this.#otherHeaders));
    if (usual) this.#headers = headers;
    this.#otherHeaders = usual ? null : headers;
    return usual;
  }

  /** A stream would run a decoupled model, which a unary call refuses. Only servers with streams have configs. */
  async #learnPlain(key: string, { model, version }: InferRequest, context: CallContext): Promise<boolean> {
    try {
      const config = await this.#readConfig({ model, version }, context);
      if (config.modelTransactionPolicy?.decoupled) return false;
      if (this.#plainModels.size >= MOST_MODELS) this.forgetModels();
      this.#plainModels.add(key);
      return true;
    } catch (thrown) {
      // The unary call reports whatever else is wrong, in its own words.
      const { code, details } = toInferenceError(thrown);
      if (code === "UNIMPLEMENTED" || code === "PERMISSION_DENIED" || details.includes("is restricted")) {
        this.#unaryUntilMs = clockMs() + UNARY_FOR_MS;
      }
      return false;
    }
  }

  /** Streams on other channels stay, for sequences or for the calls outside them. The sweep ends those that are not used. */
  #take(channel: ManagedChannel, headers: Headers): ReusedStream {
    for (let index = this.#idle.length - 1; index >= 0; index--) {
      const stream = this.#idle[index]!;
      if (stream.channel !== channel) continue;
      this.#idle.splice(index, 1);
      if (index < this.#untouched) this.#untouched--;
      if (stream.usable && sameHeaders(stream.headers, headers)) return stream;
      stream.halfClose();
    }
    return new ReusedStream(this.#connection, channel, headers);
  }

  #putBack(stream: ReusedStream): void {
    if (clockMs() - stream.openedMs > LONGEST_LIFE_MS) return stream.halfClose();
    this.#idle.push(stream);
    this.#sweep ??= setInterval(() => this.#endUntouched(), SWEEP_MS).unref();
  }

  #endUntouched(): void {
    for (const stream of this.#idle.splice(0, this.#untouched)) stream.halfClose();
    this.#untouched = this.#idle.length;
    if (this.#untouched > 0) return;
    clearInterval(this.#sweep);
    this.#sweep = undefined;
  }
}

/** Whether the stream itself was refused, so that the request has not run. */
function refusesStreams({ code, delivery, details }: InferenceError): boolean {
  if (code === "RESOURCE_EXHAUSTED") return details.startsWith("the number of open streams");
  return code === "UNIMPLEMENTED" && delivery === "not-run";
}

/** For a model that has become decoupled since its config was read. */
function decoupledError(model: string): InferenceError {
  return new InferenceError(
    "UNIMPLEMENTED",
    `infer doesn't support models with decoupled transaction policy, such as ${quote(model)}; use inferStream`,
  );
}
