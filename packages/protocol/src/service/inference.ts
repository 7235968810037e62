import type { NumericData } from "../tensor/datatypes.js";
import type { SharedMemoryRange, Tensor } from "../tensor/tensor.js";
import type { Parameters } from "./parameters.js";

/** Tensors by name. Names are data: use `getOwn` and `setOwn` with one that came from outside. */
export type Tensors = Record<string, Tensor>;

/** An unsigned 64-bit integer or a string. Decoded integers are numbers when that is exact. */
export type SequenceId = number | bigint | string;

/** A request's place in a stateful sequence. */
export interface SequenceStep {
  readonly id: SequenceId;
  readonly start: boolean;
  readonly end: boolean;
}

/** How one output is to be returned. */
export interface RequestedOutput {
  /** Return this many of the top classes, as BYTES of `score:index[:label]`. */
  readonly classification?: number | undefined;
  /** Have the server write the output to this range. */
  readonly sharedMemory?: SharedMemoryRange | undefined;
  /** Client side only: decode into this array. Never written once the call has settled. */
  readonly into?: NumericData | undefined;
}

/** One inference request, on both sides and every transport. */
export interface InferRequest {
  readonly model: string;
  /** Empty to let the server choose the version. */
  readonly version: string;
  /** Empty for none. */
  readonly id: string;
  readonly inputs: Tensors;
  /** Absent for all outputs. */
  readonly outputs?: Record<string, RequestedOutput> | undefined;
  /** Custom parameters only. The codecs turn the reserved ones into the fields below, and back. */
  readonly parameters: Parameters;
  /** 1 is the highest; absent or 0 is the model's default. */
  readonly priority?: number | bigint | undefined;
  /** How long the request may wait in the scheduler's queue. May be fractional: the wire has microseconds. */
  readonly queueTimeoutMs?: number | undefined;
  readonly sequence?: SequenceStep | undefined;
}

/**
 * One inference response. The codecs handle stream flags such as `triton_final_response`, so those never appear here.
 */
export interface InferResponse<Outputs = Tensors> {
  readonly model: string;
  readonly version: string;
  readonly id: string;
  readonly parameters: Parameters;
  readonly outputs: Outputs;
}

/** One value of a generate request or reply. */
export type GenerateScalar = string | boolean | number | bigint;

/** A request to the generate routes: one flat object whose keys name inputs or parameters. */
export interface GenerateRequest {
  readonly model: string;
  readonly version: string;
  readonly body: Readonly<Record<string, unknown>>;
}

/** A reply of the generate routes: `model_name`, `model_version`, response parameters and outputs, side by side. */
export type GenerateResponse = Record<string, GenerateScalar | GenerateScalar[]>;
