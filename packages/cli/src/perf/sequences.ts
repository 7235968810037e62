import type { SequenceStep } from "@x/protocol";

/** Sends one step of a sequence. */
export type StepSender<Result> = (step: SequenceStep) => Promise<Result>;

/** What one sequence sends. Past the last of its steps, it starts again with the first. */
export interface Script<Result> {
  readonly steps: readonly StepSender<Result>[];
  readonly length: number;
}

interface OpenSequence<Result> {
  readonly script: Script<Result>;
  readonly id: number | string;
  sent: number;
}

/** Gives each request a place in a sequence that has no other step in flight, and leaves no sequence open. */
export class SequencePool<Result> {
  readonly #scripts: readonly Script<Result>[];
  readonly #nextId: () => number | string;
  readonly #idle: OpenSequence<Result>[] = [];
  /** Present while the pool is finishing. */
  #endings: Promise<unknown>[] | undefined;
  #started = 0;

  /** New sequences take the scripts in turn. */
  constructor(scripts: readonly Script<Result>[], nextId: () => number | string) {
    this.#scripts = scripts;
    this.#nextId = nextId;
  }

  /** Runs the next step of an idle sequence, or the first of a new one. */
  async step(): Promise<Result> {
    const sequence = this.#idle.pop() ?? {
      id: this.#nextId(),
      script: this.#scripts[this.#started++ % this.#scripts.length]!,
      sent: 0,
    };
    const end = sequence.sent + 1 >= sequence.script.length;
    const result = await this.#send(sequence, end).catch((error: unknown) => {
      // Its state is unknown now, so it is not continued.
      void this.#end(sequence);
      throw error;
    });
    if (end) return result;
    if (this.#endings) this.#endings.push(this.#end(sequence));
    else this.#idle.push(sequence);
    return result;
  }

  /** Ends each sequence as soon as it is idle, since a request in flight may be waiting for its slot. */
  async finish(inFlight: Promise<unknown>): Promise<void> {
    const endings = (this.#endings = this.#idle.splice(0).map((sequence) => this.#end(sequence)));
    await inFlight;
    await Promise.all(endings);
    this.#endings = undefined;
  }

  #send(sequence: OpenSequence<Result>, end: boolean): Promise<Result> {
    const { id, script, sent } = sequence;
    sequence.sent++;
    return script.steps[sent % script.steps.length]!({ id, start: sent === 0, end });
  }

  #end(sequence: OpenSequence<Result>): Promise<unknown> {
    // This is no part of the load, and the server's idle timeout ends what it cannot.
    return this.#send(sequence, true).catch(() => undefined);
  }
}
