import type { ModelConfig, ModelConfigInit, Tensors } from "@x/protocol";

/** What a stand-in reads of a request. */
export interface StandInInputs {
  readonly inputs: Readonly<Partial<Tensors>>;
  readonly outputNames: readonly string[];
}

/** What a stand-in uses of the server that runs it. */
export interface StandInContext {
  readonly config: ModelConfig;
  readonly signal: AbortSignal;
  readonly send: (outputs: Record<string, unknown>) => Promise<void>;
}

/** A model for the `models` option of `serve()` in `@x/stub`. */
export interface StandInModel {
  readonly config: ModelConfigInit;
  readonly concurrency: number;
  execute(request: StandInInputs, context: StandInContext): Promise<Record<string, unknown> | undefined>;
}

/** One request that a stand-in for a language model has had. */
export interface StandInRequest {
  /** The text that the model would read, with the chat template applied. */
  readonly prompt: string;
  readonly stream: boolean;
  readonly maxTokens: number;
  /** The stop strings that the engine was given. */
  readonly stop: readonly string[];
  /** Every input as a plain value, by the dialect's own name. vLLM's sampling parameters are among them. */
  readonly inputs: Readonly<Record<string, unknown>>;
  /** How many tokens have been generated so far. */
  readonly outputTokens: number;
  /** Tells how the generation ended, once it has. */
  readonly ended: Promise<"stop" | "length" | "cancelled" | "failed">;
}
