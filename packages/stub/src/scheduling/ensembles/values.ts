import { type ModelConfig, type Parameters, type SequenceStep, Tensor } from "@x/protocol";
import { shapeFits } from "@x/protocol/internal";

/** An ensemble tensor, with what travels beside it. */
export interface Value {
  readonly tensor: Tensor;
  /** Of the response that it came in. */
  readonly parameters: Parameters;
  /** Set when a step on its way has overridden the request's. */
  readonly sequence: SequenceStep | undefined;
}

/** Tensors by name, as far as one stage can see. One that was left out, or whose step did not run, is `undefined`. */
export type Values = Map<string, Value | undefined | Promise<Value | undefined>>;

/** Adds or removes a leading 1 where a batching model meets one that does not batch, if that makes the shape fit. */
export function fitBatchDimension(tensor: Tensor, config: ModelConfig, dims: readonly number[] | undefined): Tensor {
  if (!dims) return tensor;
  const { datatype, shape, data } = tensor;
  if (config.maxBatchSize > 0) return shapeFits(shape, dims) ? new Tensor(datatype, [1, ...shape], data) : tensor;
  return shape[0] === 1 && shapeFits(shape.slice(1), dims) ? new Tensor(datatype, shape.slice(1), data) : tensor;
}

/** Takes the sequence overrides out of a step's response parameters. `current` is the sequence that the step ran in. */
export function takeSequence(
  given: Parameters,
  current: SequenceStep | undefined,
): { parameters: Parameters; sequence: SequenceStep | undefined } {
  const { sequence_id: id, sequence_start: start, sequence_end: end, ...parameters } = given;
  if (id === undefined && start === undefined && end === undefined) return { parameters, sequence: undefined };
  const hasId = typeof id === "string" || typeof id === "number" || typeof id === "bigint";
  const hasFlags = start !== undefined || end !== undefined;
  const sequence = {
    id: hasId ? id : (current?.id ?? 0),
    start: hasFlags ? start === true : current?.start === true,
    end: hasFlags ? end === true : current?.end === true,
  };
  // A step that is an ensemble reports these parameters even outside any sequence.
  const isNone = !current && !sequence.id && !sequence.start && !sequence.end;
  return { parameters, sequence: isNone ? undefined : sequence };
}

/** The parameters that Triton puts on every response of an ensemble, even outside a sequence. */
export function sequenceParameters(sequence: SequenceStep | undefined): Parameters {
  return {
    sequence_id: sequence?.id ?? 0,
    sequence_start: sequence?.start === true,
    sequence_end: sequence?.end === true,
  };
}
