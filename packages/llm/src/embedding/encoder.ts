import type { CallOptions } from "@x/client";

/** One text, ready to be sent. */
export interface EncoderInput {
  /** Its place among the caller's texts. */
  readonly index: number;
  readonly text: string;
  /** Absent without a tokenizer. */
  readonly ids: readonly number[] | undefined;
}

/** What one request gives. */
export interface EncodedBatch {
  readonly vectors: readonly Float32Array[];
  /** Absent when the model does not count. */
  readonly inputTokens?: number | undefined;
}

/** One kind of embedding model: how texts are grouped into requests, and how a request is made. */
export interface Encoder {
  readonly defaultConcurrency: number;
  /** The most tokens that the model's shapes allow. */
  readonly fixedTokens?: number | undefined;
  group(inputs: readonly EncoderInput[]): (readonly EncoderInput[])[];
  encode(batch: readonly EncoderInput[], options: CallOptions, dimensions: number | undefined): Promise<EncodedBatch>;
}
