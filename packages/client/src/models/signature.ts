import type { DataByDatatype, Datatype, InferResponse, Tensor, TensorLike, TensorValues } from "@x/protocol";

/** One input or output in a {@link ModelSignature}. */
export interface TensorSignature {
  readonly datatype: Datatype;
  /** The shape in the model's metadata. It is only documentation: shapes are checked at run time. */
  readonly shape?: readonly number[];
  /** `true` for an input that may be left out. */
  readonly optional?: boolean;
}

/**
 * A model's tensors as a type, for `client.model<Signature>(name)`. `xinfer typegen` writes these.
 * @example
 * interface Embedder {
 *   name: "embedder";
 *   inputs: { TEXT: { datatype: "BYTES" } };
 *   outputs: { VECTOR: { datatype: "FP32" } };
 * }
 */
export interface ModelSignature {
  /** If given, the only name that the signature can be used with. */
  readonly name?: string;
  readonly inputs: Readonly<Record<string, TensorSignature>>;
  readonly outputs: Readonly<Record<string, TensorSignature>>;
}

type Deep<T> = T | readonly Deep<T>[];

type PlainValue<D extends Datatype> = D extends "BYTES"
  ? string | Uint8Array
  : D extends "BOOL"
    ? boolean | Uint8Array
    : D extends "INT64" | "UINT64"
      ? bigint | number | DataByDatatype[D]
      : D extends "FP16" | "BF16"
        ? number | Float32Array | Uint16Array
        : D extends "UINT8"
          ? number | Uint8Array | Uint8ClampedArray
          : number | DataByDatatype[D];

/** What a model handle takes for an input of datatype `D`: a tensor, a typed array, or plain values at any depth. */
export type InputValue<D extends Datatype = Datatype> = Datatype extends D
  ? TensorLike | TensorValues
  : TensorLike<D> | Deep<PlainValue<D>>;

type OptionalNames<Inputs> = {
  [Name in keyof Inputs]: Inputs[Name] extends { readonly optional: true } ? Name : never;
}[keyof Inputs];

type Values<Inputs extends ModelSignature["inputs"]> = {
  readonly [Name in Exclude<keyof Inputs, OptionalNames<Inputs>>]: InputValue<Inputs[Name]["datatype"]>;
} & { readonly [Name in OptionalNames<Inputs>]?: InputValue<Inputs[Name]["datatype"]> | undefined };

/** The inputs that a handle of this signature takes. */
export type ModelInputs<Signature extends ModelSignature = ModelSignature> = string extends keyof Signature["inputs"]
  ? Readonly<Record<string, InputValue | undefined>>
  : Values<Signature["inputs"]>;

/** The names of a signature's outputs. */
export type OutputName<Signature extends ModelSignature> = keyof Signature["outputs"] & string;

/** A response of a model with this signature, holding the outputs that were asked for. */
export type ModelResponse<
  Signature extends ModelSignature = ModelSignature,
  Name extends OutputName<Signature> = OutputName<Signature>,
> = InferResponse<{ [Each in Name]: Tensor<Signature["outputs"][Each]["datatype"]> }>;

/** The names that a signature can be used with. */
export type ModelName<Signature extends ModelSignature> = Signature extends { readonly name: infer Name extends string }
  ? Name
  : string;
