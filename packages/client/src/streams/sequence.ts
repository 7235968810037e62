import { InferenceError, type InferResponse, type SequenceId, Tensor, type TensorLike } from "@x/protocol";
import { ARRAY_TYPES, deferred, elementCount, mapValues, toInferenceError } from "@x/protocol/internal";
import type { CallGroup } from "../calls/call-group.js";
import { checkSignal, onAbort } from "../calls/signals.js";
import { startTimer } from "../calls/timing.js";
import { checkDuration, checkFlag, checkName, checkOptionNames } from "../options/check.js";
import { namesWithout, OPTION_NAMES } from "../options/names.js";
import type { InferOptions, InferStreamOptions, Inputs } from "../options/types.js";
import { buildInferRequest, checkSequenceId } from "../requests/inference.js";
import { ResponseStream } from "./response-stream.js";
import { StepLine, type StepPlace } from "./step-line.js";

/** What a sequence sends its steps through. */
export interface StepRunner {
  infer(model: string, inputs: Inputs, options: InferOptions): Promise<InferResponse>;
  inferStream(model: string, inputs: Inputs, options: InferStreamOptions): ResponseStream<InferResponse>;
}

/** The options of a sequence. Request options given here are defaults for every step. */
export interface SequenceOptions<StepInputs = Inputs> extends Omit<InferOptions, "id" | "sequence"> {
  /** By default a random integer. */
  readonly id?: SequenceId | undefined;
  /** What `end()` sends when it is given no inputs. By default zeros, in the shapes of the step before. */
  readonly endInputs?: StepInputs | undefined;
}

/** The options of one step. */
export interface StepOptions extends Omit<InferStreamOptions, "sequence" | "version"> {
  /** Makes this step the last. */
  readonly end?: boolean | undefined;
}

type Send<Result> = (inputs: Inputs, options: InferStreamOptions) => Promise<Result>;
type Layout = Record<string, Pick<TensorLike, "datatype" | "shape">>;

const SEQUENCE_NAMES = namesWithout([...OPTION_NAMES.infer, "endInputs"], "sequence");
const STEP_NAMES = namesWithout([...OPTION_NAMES.inferStream, "end"], "sequence", "version");
const DISPOSE_TIMEOUT_MS = 5000;

/**
 * One stateful sequence. Steps may be started without waiting: each is sent when the one before has finished. If one of
 * them is lost, the later steps fail with FAILED_PRECONDITION and are not sent.
 */
export class Sequence<StepInputs = Inputs, Response = InferResponse> implements AsyncDisposable {
  readonly id: SequenceId;
  readonly #client: StepRunner;
  readonly #calls: CallGroup;
  readonly #model: string;
  readonly #defaults: InferOptions;
  readonly #endInputs: StepInputs | undefined;
  readonly #coerce: (inputs: StepInputs) => Inputs;
  readonly #line: StepLine;
  /** Settles when every step so far has. */
  #turn: Promise<void> = Promise.resolve();
  /** Whether a step has worked. Until then, each one carries the start flag. */
  #started = false;
  #ended = false;
  /** The latest step that the server may have taken. Only its shapes are kept, since its inputs were borrowed. */
  #latest: { readonly layout: Layout; readonly streamed: boolean } | undefined;

  /** @internal */
  constructor(
    client: StepRunner,
    calls: CallGroup,
    model: string,
    options: SequenceOptions<StepInputs>,
    coerce = (inputs: StepInputs): Inputs => inputs as Inputs,
  ) {
    checkOptionNames(options, SEQUENCE_NAMES, "sequence");
    const { id, endInputs, ...defaults } = options;
    this.id = id === undefined ? randomId() : checkSequenceId(id);
    this.#line = new StepLine(this.id);
    this.#client = client;
    this.#calls = calls;
    this.#model = checkName(model, "the model name");
    this.#defaults = defaults;
    this.#endInputs = endInputs;
    this.#coerce = coerce;
  }

  /** Runs the next step. */
  async infer(inputs: StepInputs, options: StepOptions = {}): Promise<Response> {
    const send = (tensors: Inputs, settings: InferOptions): Promise<InferResponse> =>
      this.#client.infer(this.#model, tensors, settings);
    return (await this.#step(inputs, options, false, send)) as Response;
  }

  /**
   * Runs the next step of a decoupled model. Later steps wait for this one, so read the stream to its end or cancel it.
   */
  inferStream(inputs: StepInputs, options: StepOptions = {}): ResponseStream<Response> {
    return new ResponseStream<Response>(async (sink) => {
      let left: InferenceError | undefined;
      let responses: ResponseStream<InferResponse> | undefined;
      sink.onLeave = (reason) => {
        left = reason;
        void responses?.return();
      };
      await this.#step(inputs, options, true, async (tensors, settings) => {
        if (left) throw left.with({ delivery: "not-run" });
        responses = this.#client.inferStream(this.#model, tensors, settings);
        for await (const response of responses) {
          this.#started = true;
          await sink.push(response as Response);
        }
      });
    }, true);
  }

  /**
   * Ends the sequence with a last step. The protocol can end a sequence only with a request, so `end()` without inputs
   * sends `endInputs` and discards the result. It does nothing if the sequence never started or has already ended.
   */
  end(): Promise<undefined>;
  end(inputs: StepInputs, options?: StepOptions): Promise<Response>;
  async end(inputs?: StepInputs, options: StepOptions = {}): Promise<Response | undefined> {
    if (inputs !== undefined) return this.infer(inputs, { ...options, end: true });
    await this.#endUnlessOver();
    return undefined;
  }

  /** Ends the sequence if it is open. It never throws: a sequence that cannot be ended expires on the server. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.#endUnlessOver().catch(() => undefined);
  }

  async #endUnlessOver(): Promise<void> {
    await this.#inTurn({}, undefined, async () => {
      const latest = this.#latest;
      const wasEnded = this.#ended;
      this.#ended = true;
      if (wasEnded || !latest || this.#calls.refuses) return;
      const inputs = this.#endInputs === undefined ? zeros(latest.layout) : this.#coerce(this.#endInputs);
      // The signal may be the very reason for ending, and an `into` array is the caller's again.
      const { signal: _signal, outputs: _outputs, timeoutMs = DISPOSE_TIMEOUT_MS, ...rest } = this.#defaults;
      const options = { ...rest, timeoutMs, sequence: { id: this.id, end: true } };
      if (!latest.streamed) await this.#client.infer(this.#model, inputs, options);
      else for await (const _ of this.#client.inferStream(this.#model, inputs, options));
    });
  }

  async #step<Result>(
    inputs: StepInputs,
    options: StepOptions,
    streamed: boolean,
    send: Send<Result>,
  ): Promise<Result> {
    const line = this.#line;
    const place = line.enter(!this.#started && line.isIdle);
    try {
      return await this.#queue(place, inputs, options, streamed, send);
    } catch (error) {
      line.fail(place, toInferenceError(error));
      throw error;
    } finally {
      line.leave();
    }
  }

  /** It is async so that a bad argument fails a moment later, when the steps started with it have their places. */
  async #queue<Result>(
    place: StepPlace,
    inputs: StepInputs,
    options: StepOptions,
    streamed: boolean,
    send: Send<Result>,
  ): Promise<Result> {
    checkOptionNames(options, STEP_NAMES, "a sequence step");
    const { end: isLast, ...own } = options;
    const end = checkFlag(isLast, "end");
    const settings = { ...this.#defaults, ...own };
    const tensors = buildInferRequest(this.#model, this.#coerce(inputs), settings).inputs;
    const layout = mapValues(tensors, ({ datatype, shape }) => ({ datatype, shape }));
    // A loss is noted before the next step gets its turn.
    const onFailure = (error: InferenceError): void => this.#line.fail(place, error);
    return this.#inTurn(settings, onFailure, async (timeoutMs) => {
      if (this.#ended)
        throw new InferenceError("FAILED_PRECONDITION", `sequence ${this.id} has ended; start a new one`);
      this.#line.check(place, "not-run");
      const sequence = { id: this.id, start: !this.#started, end };
      try {
        const result = await send(tensors, { ...settings, timeoutMs, sequence });
        this.#started = true;
        this.#ended = end;
        this.#latest = { layout, streamed };
        return result;
      } catch (error) {
        const { delivery, code } = toInferenceError(error);
        if (delivery !== "not-run" && code !== "INVALID_ARGUMENT") this.#latest = { layout, streamed };
        throw error;
      }
    });
  }

  /** Runs `work` after every earlier step, with what is left of `timeoutMs`. A wait can be aborted, or time out. */
  async #inTurn<Result>(
    { signal, timeoutMs }: InferOptions,
    onFailure: ((error: InferenceError) => void) | undefined,
    work: (timeoutMs: number | undefined) => Promise<Result>,
  ): Promise<Result> {
    checkSignal(signal);
    checkDuration(timeoutMs, "timeoutMs");
    const before = this.#turn;
    const done = deferred();
    this.#turn = before.then(() => done.promise);
    const startMs = performance.now();
    const turn = deferred();
    const expire = (): void =>
      turn.reject(
        new InferenceError(
          "DEADLINE_EXCEEDED",
          `this step timed out after ${timeoutMs} ms, while waiting for an earlier step`,
        ),
      );
    const timer = startTimer(expire, timeoutMs);
    const stopListening = signal && onAbort(signal, turn.reject);
    void before.then(turn.resolve);
    try {
      const ready = turn.promise.finally(() => {
        clearTimeout(timer);
        stopListening?.();
      });
      return await this.#calls.after(ready, () =>
        work(timeoutMs && Math.max(0, Math.ceil(timeoutMs - (performance.now() - startMs)))),
      );
    } catch (error) {
      onFailure?.(toInferenceError(error));
      throw error;
    } finally {
      done.resolve();
    }
  }
}

/** 53 random bits: clients share one space of ids on a server, and a clash would mix two sequences silently. */
function randomId(): number {
  const [bits] = crypto.getRandomValues(new BigUint64Array(1));
  return Number(bits! >> 11n) || 1;
}

function zeros(layout: Layout): Inputs {
  return mapValues(layout, ({ datatype, shape }) => {
    const count = elementCount(shape);
    const data =
      datatype === "BYTES" ? Array<Uint8Array>(count).fill(new Uint8Array()) : new ARRAY_TYPES[datatype](count);
    return new Tensor(datatype, [...shape], data);
  });
}
