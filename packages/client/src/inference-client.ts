import type { GenerateResponse, InferResponse } from "@x/protocol";
import { isRecord } from "@x/protocol/internal";
import { AdminClient } from "./admin-client.js";
import { Dispatcher } from "./calls/dispatcher.js";
import { waitUntilReady } from "./calls/wait-until-ready.js";
import type { GenerateInputs, GenerateReply } from "./models/generate-types.js";
import type { ModelHandle, ModelHandleOptions } from "./models/model-handle.js";
import type { ModelName, ModelSignature } from "./models/signature.js";
import { checkDuration, checkOptionNames, wrongValue } from "./options/check.js";
import { resolveClientOptions } from "./options/client.js";
import { OPTION_NAMES, optionalName } from "./options/names.js";
import type {
  CallOptions,
  ClientOptions,
  ClientTarget,
  CloseOptions,
  GenerateStreamOptions,
  InferOptions,
  InferStreamOptions,
  Inputs,
  ModelOptions,
} from "./options/types.js";
import type { Member } from "./replicas/member.js";
import { ReplicaSet } from "./replicas/replica-set.js";
import { buildGenerateRequest, buildInferRequest, checkVersion } from "./requests/inference.js";
import { ResponseStream } from "./streams/response-stream.js";
import { Sequence, type SequenceOptions } from "./streams/sequence.js";
import { Session, type SessionOptions, type SharedStreamOpener } from "./streams/session.js";
import type { Transport } from "./transport.js";

const NO_OPTIONS = Object.freeze({});
const CLOSE_NAMES = new Set(["timeoutMs"]);
const CLOSE_GRACE_MS = 3000;

/**
 * Every operation of Triton and other KServe v2 servers, over any transport. Programs make an `HttpClient` or a
 * `GrpcClient`; code that works with either takes this type. Every failure is an `InferenceError`.
 */
export class InferenceClient extends AdminClient implements AsyncDisposable {
  readonly #dispatcher: Dispatcher;
  readonly #class: NonNullable<ClientTarget["clientClass"]>;
  #replicaClients: WeakMap<Member, InferenceClient> | undefined;

  /** Connects on first use. The client owns its transports, and closes them. */
  constructor(target: Transport | ClientTarget, options: ClientOptions = NO_OPTIONS) {
    const dispatcher = target instanceof Dispatcher ? target : createDispatcher(target, options);
    super(dispatcher);
    this.#dispatcher = dispatcher;
    this.#class = target instanceof Dispatcher ? new.target : ((target as ClientTarget).clientClass ?? InferenceClient);
  }

  /** The server's address, or a comma-separated list of the replicas' addresses. */
  get address(): string {
    return (this.#dispatcher.pinned ?? this.#dispatcher.routing.replicas).address;
  }

  /** Whether `close` has been called. */
  get closed(): boolean {
    return this.#dispatcher.calls.closed;
  }

  /** `true` for a transport such as HTTP, which streams with `generateStream` and has no `inferStream`. */
  get hasGenerateRoutes(): boolean {
    return this.#dispatcher.members[0]?.transport.generateRoutes !== undefined;
  }

  /**
   * A client for each replica, which shares this one's connections and options, and closes with it. With `dns`, the
   * list is empty until the first call or `resolveReplicas()`.
   */
  get replicas(): readonly InferenceClient[] {
    const dispatcher = this.#dispatcher;
    if (dispatcher.pinned) return [this];
    const clients = (this.#replicaClients ??= new WeakMap());
    return dispatcher.members.map((member) => {
      let client = clients.get(member);
      if (!client || (client.closed && !this.closed)) {
        clients.set(member, (client = this.#derive(dispatcher.pin(member))));
      }
      return client;
    });
  }

  /** Resolves the client's host names now, if it uses `dns`, and returns {@link replicas}. */
  async resolveReplicas(options: CallOptions = NO_OPTIONS): Promise<readonly InferenceClient[]> {
    checkOptionNames(options, OPTION_NAMES.call, "resolveReplicas");
    if (this.#dispatcher.routing.balancer) await this.#dispatcher.resolve(options);
    return this.replicas;
  }

  /**
   * Creates a client with the same addresses and options, and connections of its own. It also works on a closed client.
   */
  clone(): InferenceClient {
    return this.#derive(this.#dispatcher.clone());
  }

  /**
   * Runs a model once. Do not change the inputs until the call settles. The result is yours to keep.
   * @example const { outputs } = await client.infer("simple", { INPUT0: a, INPUT1: b }, { timeoutMs: 500 });
   */
  infer(model: string, inputs: Inputs, options: InferOptions = NO_OPTIONS): Promise<InferResponse> {
    try {
      if (options !== NO_OPTIONS) checkOptionNames(options, OPTION_NAMES.infer, "infer");
      return this.#dispatcher.unary("infer", buildInferRequest(model, inputs, options), options);
    } catch (error) {
      return Promise.reject(error as Error);
    }
  }

  /**
   * Streams the responses of one request. The request is sent when iteration starts. HTTP has no such route: use
   * `generateStream`.
   * @example for await (const { outputs } of client.inferStream("repeat", inputs)) console.log(outputs);
   */
  inferStream(model: string, inputs: Inputs, options: InferStreamOptions = NO_OPTIONS): ResponseStream<InferResponse> {
    return new ResponseStream(async (sink) => {
      checkOptionNames(options, OPTION_NAMES.inferStream, "inferStream");
      await this.#dispatcher.stream("inferStream", buildInferRequest(model, inputs, options), options, sink);
    });
  }

  /** With a type from `xinfer typegen`, a wrong name or datatype is a compile error. */
  generate<Signature extends ModelSignature = ModelSignature>(
    model: ModelName<Signature>,
    body: GenerateInputs<Signature>,
    options?: ModelOptions,
  ): Promise<GenerateReply<Signature>>;
  /** Runs a model on plain values: keys that name its inputs become tensors, and the others parameters. */
  generate(model: string, body: object, options?: ModelOptions): Promise<GenerateResponse>;
  async generate(model: string, body: object, options: ModelOptions = NO_OPTIONS): Promise<GenerateResponse> {
    checkOptionNames(options, OPTION_NAMES.model, "generate");
    return this.#dispatcher.unary("generate", buildGenerateRequest(model, body, options), options);
  }

  /** With a type from `xinfer typegen`, a wrong name or datatype is a compile error. */
  generateStream<Signature extends ModelSignature = ModelSignature>(
    model: ModelName<Signature>,
    body: GenerateInputs<Signature>,
    options?: GenerateStreamOptions,
  ): ResponseStream<GenerateReply<Signature>>;
  /**
   * Like `generate`, for a model that streams its responses. The request is sent when iteration starts.
   * @example for await (const chunk of client.generateStream("llm", { text_input: "Hi" })) console.log(chunk.text_output);
   */
  generateStream(model: string, body: object, options?: GenerateStreamOptions): ResponseStream<GenerateResponse>;
  generateStream(
    model: string,
    body: object,
    options: GenerateStreamOptions = NO_OPTIONS,
  ): ResponseStream<GenerateResponse> {
    return new ResponseStream(async (sink) => {
      checkOptionNames(options, OPTION_NAMES.generateStream, "generateStream");
      await this.#dispatcher.stream("generateStream", buildGenerateRequest(model, body, options), options, sink);
    });
  }

  /**
   * Starts a stateful sequence: the helper picks an id, sets the flags, keeps steps in order, and ends it when disposed.
   * @example await using sequence = client.sequence("accumulate"); await sequence.infer({ INPUT: a });
   */
  sequence(model: string, options: SequenceOptions = NO_OPTIONS): Sequence {
    return new Sequence(this, this.#dispatcher.calls, model, options);
  }

  /**
   * Creates a handle that knows the model's inputs, and so accepts plain values instead of tensors. With a type from
   * `xinfer typegen`, a wrong name or datatype is a compile error.
   * @example const { outputs } = await (await client.model("embedder")).inferBatch({ TEXT: texts });
   */
  async model<Signature extends ModelSignature = ModelSignature>(
    name: ModelName<Signature>,
    options: ModelHandleOptions = NO_OPTIONS,
  ): Promise<ModelHandle<Signature>> {
    return this.#dispatcher.calls.after(import("./models/model-handle.js"), ({ openModel }) =>
      openModel<Signature>(this, this.#dispatcher, name, options),
    );
  }

  /**
   * Waits until a model is ready, or the server if none is named. The server need not be up yet. Times out after 60 s
   * by default.
   */
  async waitUntilReady(model?: string | CallOptions, options?: ModelOptions): Promise<void> {
    const [name, given] = optionalName(model, options, OPTION_NAMES.model, "waitUntilReady");
    await waitUntilReady(this.#dispatcher, { model: name, version: checkVersion(given.version) }, given);
  }

  /**
   * Half-closes streams, gives calls in flight `timeoutMs` to finish, cancels the rest and drops the connections. It may
   * be called any number of times, and never hangs.
   */
  async close(options: CloseOptions = NO_OPTIONS): Promise<void> {
    checkOptionNames(options, CLOSE_NAMES, "close");
    await this.#dispatcher.close(checkDuration(options.timeoutMs, "timeoutMs") ?? CLOSE_GRACE_MS);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** For a transport that can carry many requests on one call: `open` runs once, at the first request. */
  protected openSession(options: SessionOptions, open: SharedStreamOpener): Session {
    return new Session(this.#dispatcher, options, open);
  }

  /** The subclass's constructor takes addresses, so it is passed over, and only its methods are inherited. */
  #derive(dispatcher: Dispatcher): InferenceClient {
    return Reflect.construct(InferenceClient, [dispatcher], this.#class) as InferenceClient;
  }
}

function createDispatcher(target: Transport | ClientTarget, options: ClientOptions): Dispatcher {
  if (!isRecord(target) || !("connector" in target || "unary" in target)) {
    throw wrongValue(
      "the target of an InferenceClient",
      "a transport (for an address, use HttpClient or GrpcClient)",
      target,
    );
  }
  const settings = resolveClientOptions(options, target as Partial<ClientTarget>);
  return new Dispatcher(settings, new ReplicaSet(target, settings, options.dns));
}
