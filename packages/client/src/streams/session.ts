import { type CallContext, InferenceError, type InferRequest, type InferResponse } from "@x/protocol";
import { type Deferred, deferred, mapValues, toInferenceError } from "@x/protocol/internal";
import { Call, type CallTracker } from "../calls/call.js";
import { streamChain } from "../calls/chain.js";
import type { Dispatcher } from "../calls/dispatcher.js";
import { withoutSecrets } from "../calls/secrets.js";
import type { StreamAttempt } from "../interceptor.js";
import { checkOptionNames } from "../options/check.js";
import type { ClientSettings } from "../options/client.js";
import { callOptionNames, namesWithout, OPTION_NAMES } from "../options/names.js";
import type { CallOptions, InferOptions, Inputs } from "../options/types.js";
import type { Member } from "../replicas/member.js";
import { buildInferRequest } from "../requests/inference.js";
import type { Transport } from "../transport.js";
import { pipe, type PipeRequest, type PipeResult, type SendOptions } from "./pipe.js";
import { ResponseStream, type StreamSink } from "./response-stream.js";
import { runStream } from "./run-stream.js";
import { type SessionStep, SessionSteps } from "./session-steps.js";

/** The options of a stream that many requests share. `timeoutMs` bounds the whole stream, and has no default. */
export interface SessionOptions extends CallOptions, Pick<InferOptions, "compression"> {}

/** One bidirectional call, as a transport offers it to a {@link Session}. */
export interface SharedStream {
  /**
   * Writes a request and gives its responses. The inputs are not read after it returns. `call.cancellation` fails this
   * request alone, and a step of a sequence is sent all the same.
   */
  inferStream(request: InferRequest, call: CallContext): AsyncIterable<InferResponse>;
  /** Reads no further replies until `room` resolves. */
  holdUntil?(room: Promise<void>): void;
  /** Half-closes. */
  end(): void;
  /** Settles when the call is over, and rejects if it failed. */
  readonly done: Promise<void>;
}

/** Opens the call under a {@link Session}. `call.cancellation` cancels all of it. */
export type SharedStreamOpener = (transport: Transport, call: CallContext) => SharedStream;

const SESSION_NAMES = callOptionNames("compression");
const SEND_NAMES = namesWithout(OPTION_NAMES.inferStream, "headers", "query", "compression", "responseCompression");

/** Many requests, for any models, on one bidirectional call to one replica. One failure does not end the others. */
export class Session implements AsyncDisposable {
  readonly #dispatcher: Dispatcher;
  readonly #open: SharedStreamOpener;
  readonly #call: Call;
  readonly #requestSettings: ClientSettings;
  /** Requests are the session's, not the client's: their unread responses must not hold up `close`. */
  readonly #requests = new Set<Call>();
  readonly #owner: CallTracker = {
    add: (call) => this.#requests.add(call),
    delete: (call) => this.#requests.delete(call),
  };
  readonly #over = deferred<InferenceError | undefined>();
  readonly #steps = new SessionSteps();
  /** Requests that an interceptor may still send again, which it could not do after a half-close. */
  readonly #unanswered = new Set<Promise<void>>();
  /** The pipe that all open requests belong to. Only then can its reader hold the stream up without starving another. */
  #solePipe: object | undefined;
  #hold: Deferred<void> | undefined;
  #link:
    | { readonly member: Member; readonly stream: SharedStream; readonly headers: CallContext["headers"] }
    | undefined;
  /** Settles once the latest request has been written or has failed. Absent when that is so already. */
  #backlog: Promise<void> | undefined;
  #refusal: InferenceError | undefined;
  #isOver = false;

  /** @internal */
  constructor(dispatcher: Dispatcher, options: SessionOptions, open: SharedStreamOpener) {
    checkOptionNames(options, SESSION_NAMES, "openStream");
    this.#dispatcher = dispatcher;
    this.#open = open;
    this.#requestSettings = { ...dispatcher.settings, headers: undefined, compression: undefined };
    this.#call = dispatcher.begin("openStream", "", { ...options, timeoutMs: options.timeoutMs ?? Infinity });
    this.#call.onClosing = () => void this.end();
    this.#call.cancellation.onCancel((reason) => {
      for (const request of this.#requests) request.cancellation.cancel(reason);
      this.#finish(reason);
    });
  }

  /** Sends a request now, after those sent before it, and gives its responses. */
  send(model: string, inputs: Inputs, options: SendOptions = {}): ResponseStream<InferResponse> {
    return this.#send(model, inputs, options, undefined);
  }

  /**
   * Sends every request of a source, then half-closes, and gives all responses and errors as they come. The loop throws
   * only when the source or the stream as a whole fails. Leaving it early cancels the stream.
   */
  pipe(requests: AsyncIterable<PipeRequest> | Iterable<PipeRequest>): ResponseStream<PipeResult> {
    const sender = {};
    return pipe(
      {
        send: (model, inputs, options) => this.#send(model, inputs, options, sender),
        written: () => this.#backlog,
        holdUntil: (room) => this.#solePipe === sender && this.#holdUntil(room),
        end: () => this.end(),
        cancel: () => this.cancel(),
        onFailure: (listener) => void this.#over.promise.then((error) => error && listener(error)),
      },
      requests,
    );
  }

  /** Half-closes: what has been sent is still answered. Resolves when the call is over, and never rejects. */
  async end(): Promise<void> {
    if (!this.#refusal) {
      this.#refusal = endedError();
      await this.#backlog;
      if (this.#unanswered.size > 0) await Promise.race([Promise.all(this.#unanswered), this.#over.promise]);
      if (!this.#link) this.#finish(undefined);
      else if (!this.#isOver) this.#link.stream.end();
    }
    await this.#over.promise;
  }

  /** Cancels every request that has not finished, on the server too. */
  cancel(): void {
    if (!this.#isOver) this.#call.cancellation.cancel(new InferenceError("CANCELLED", "the stream was cancelled"));
  }

  /** Half-closes if every request has finished, and cancels otherwise. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#requests.size > 0) this.cancel();
    await this.end();
  }

  get #isIntercepted(): boolean {
    return this.#dispatcher.settings.interceptors.some((interceptor) => interceptor.stream !== undefined);
  }

  #send(model: string, inputs: Inputs, options: SendOptions, from: object | undefined): ResponseStream<InferResponse> {
    if (this.#requests.size === 0) this.#solePipe = from;
    else if (this.#solePipe !== from) this.#solePipe = undefined;
    if (!this.#solePipe) this.#hold?.resolve();
    return new ResponseStream<InferResponse>(async (sink) => {
      if (this.#refusal) throw this.#refusal;
      const step = this.#steps.enter(model, options?.sequence, from !== undefined);
      try {
        checkOptionNames(options, SEND_NAMES, "send");
        let request = buildInferRequest(model, inputs, options);
        // A pipe's source gets its arrays back once they are written, and an interceptor may send the request again.
        if (from && this.#isIntercepted) request = withOwnInputs(request);
        await this.#run(request, options, sink, step);
      } catch (error) {
        await step?.failBeforeWriting(error);
        throw error;
      } finally {
        step?.end();
      }
    }, true);
  }

  #holdUntil(room: Promise<void>): void {
    if (this.#hold) return;
    const hold = (this.#hold = deferred());
    void room.then(hold.resolve);
    void hold.promise.then(() => (this.#hold = undefined));
    this.#link?.stream.holdUntil?.(hold.promise);
  }

  /** Interceptors and header functions may take any time, so each request waits until the one before is written. */
  async #run(
    request: InferRequest,
    options: SendOptions,
    sink: StreamSink<InferResponse>,
    step: SessionStep | undefined,
  ): Promise<void> {
    const { routing, settings, pinned } = this.#dispatcher;
    const call = new Call(this.#owner, this.#requestSettings, "inferStream", request.model, {
      ...options,
      retry: false,
    });
    call.mayResend = false;
    const before = this.#backlog;
    const written = deferred();
    this.#backlog = written.promise;
    const pass = (): void => {
      if (this.#backlog === written.promise) this.#backlog = undefined;
      written.resolve();
    };
    const { cancellation } = call;
    sink.onLeave = (reason) => cancellation.cancel(reason);
    const answered = this.#isIntercepted ? this.#awaitAnswer(sink) : undefined;
    try {
      if (before) await cancellation.race(before);
      const whole = this.#link ? undefined : await cancellation.race(Promise.resolve(this.#call.context()));
      // Interceptors make calls of their own with these, and errors are cleared of them.
      const headers = (whole ?? this.#link)?.headers;
      const write = streamChain(settings.interceptors, (attempt) => {
        const send = (): AsyncIterable<InferResponse> =>
          this.#connect(attempt, whole).inferStream(attempt.request as InferRequest, attempt.call);
        const responses = step ? step.write(send, () => cancellation.reason !== undefined) : send();
        pass();
        return responses;
      });
      const sendStream = (attempt: StreamAttempt): ReturnType<typeof write> =>
        write(headers ? { ...attempt, call: { ...attempt.call, headers } } : attempt);
      await runStream<"inferStream">(
        { routing, pinned: this.#link?.member ?? pinned, sendStream },
        call,
        request,
        options,
        sink,
      );
    } catch (error) {
      call.finish(toInferenceError(error));
      step?.fail(error);
      throw error;
    } finally {
      answered?.();
      // A request that leaves while it waits must not let later ones overtake the earlier.
      if (before) void before.then(pass);
      else pass();
    }
  }

  /** Counts a request as unanswered until its first response, or until the result is called. */
  #awaitAnswer(sink: StreamSink<InferResponse>): () => void {
    const { promise, resolve } = deferred();
    this.#unanswered.add(promise);
    return (sink.onResponse = () => {
      this.#unanswered.delete(promise);
      resolve();
    });
  }

  /** The first request opens the call, on its replica and with the headers that the interceptors gave it. */
  #connect({ replica, call }: StreamAttempt, whole: CallContext | undefined): SharedStream {
    if (this.#link) return this.#link.stream;
    const member = replica as Member;
    const stream = this.#open(member.transport, { ...whole!, headers: call.headers });
    this.#link = { member, stream, headers: call.headers };
    this.#call.address = member.address;
    this.#call.attempts = 1;
    member.busy++;
    stream.done.then(
      () => this.#finish(undefined),
      (error: unknown) => this.#finish(toInferenceError(withoutSecrets(error, call.headers ?? {}, ""))),
    );
    return stream;
  }

  #finish(error: InferenceError | undefined): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#refusal = error ?? endedError();
    if (this.#link) this.#link.member.busy--;
    // What has arrived stays readable, with no deadline left to keep the process alive.
    for (const request of this.#requests) request.finish(error);
    this.#call.finish(error);
    this.#over.resolve(error);
  }
}

function withOwnInputs(request: InferRequest): InferRequest {
  return { ...request, inputs: mapValues(request.inputs, (input) => (input.sharedMemory ? input : input.clone())) };
}

function endedError(): InferenceError {
  return new InferenceError("FAILED_PRECONDITION", "the stream has ended; open a new one", { delivery: "not-run" });
}
