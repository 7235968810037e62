import type { InferResponse, SequenceId } from "@x/protocol";
import { isRecord, toInferenceError } from "@x/protocol/internal";
import { StepLine, type StepPlace } from "./step-line.js";

/** One request of a shared stream that is a step of a sequence. */
export class SessionStep {
  readonly #line: StepLine;
  readonly #place: StepPlace;
  readonly #onEnd: () => void;
  #isWritten = false;

  constructor(line: StepLine, place: StepPlace, onEnd: () => void) {
    this.#line = line;
    this.#place = place;
    this.#onEnd = onEnd;
  }

  /** Writes the step, unless one before it was lost, and gives its responses. */
  write(send: () => AsyncIterable<InferResponse>, isCancelled: () => boolean): AsyncIterable<InferResponse> {
    this.#line.check(this.#place, "not-run");
    const responses = send();
    this.#isWritten = true;
    return this.#watch(responses, isCancelled);
  }

  /** Notes a failure in the client. A step that was written runs whether or not its caller still waits. */
  fail(thrown: unknown): void {
    if (!this.#isWritten) this.#line.fail(this.#place, toInferenceError(thrown));
  }

  /** `fail` for a step that may have failed at once. Steps that are started in the same turn are behind it too. */
  async failBeforeWriting(thrown: unknown): Promise<void> {
    this.fail(thrown);
    await Promise.resolve();
    this.fail(thrown);
  }

  end(): void {
    this.#line.leave();
    this.#onEnd();
  }

  /** A server that refuses one step still runs those that were sent behind it, from a state that lacks the step. */
  async *#watch(responses: AsyncIterable<InferResponse>, isCancelled: () => boolean): AsyncIterable<InferResponse> {
    try {
      for await (const response of responses) {
        this.#line.check(this.#place, "answered");
        yield response;
      }
    } catch (thrown) {
      if (!isCancelled()) this.#line.fail(this.#place, toInferenceError(thrown));
      throw thrown;
    }
  }
}

/** The sequences whose steps are sent on one shared stream, with flags that the caller sets. */
export class SessionSteps {
  readonly #lines = new Map<string, StepLine>();

  /** Nothing for a request outside any sequence. The arguments are not checked yet, since a bad step is a lost one. */
  enter(model: unknown, sequence: unknown, isQueued: boolean): SessionStep | undefined {
    if (!isRecord(sequence) || typeof model !== "string") return undefined;
    const { id, start, end } = sequence;
    if (!isSequenceId(id)) return undefined;
    const key = `${typeof id === "string" ? "s" : "n"}${id} ${model}`;
    const line = (start === true ? undefined : this.#lines.get(key)) ?? new StepLine(id);
    this.#lines.set(key, line);
    return new SessionStep(line, line.enter(start === true, isQueued), () => {
      if ((end === true || line.isIdle) && this.#lines.get(key) === line) this.#lines.delete(key);
    });
  }
}

function isSequenceId(id: unknown): id is SequenceId {
  return typeof id === "string" || typeof id === "number" || typeof id === "bigint";
}
