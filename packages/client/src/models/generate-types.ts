import type { DataByDatatype, Datatype, GenerateResponse, ParameterValue } from "@x/protocol";
import type { ModelSignature, TensorSignature } from "./signature.js";

/** One element as the generate routes carry it. They have no form for 16-bit floats. */
type Element<D extends Datatype> = D extends "BYTES"
  ? string
  : D extends "BOOL"
    ? boolean
    : D extends "INT64" | "UINT64"
      ? number | bigint
      : D extends "FP16" | "BF16"
        ? never
        : number;

type Value<D extends Datatype> =
  | Element<D>
  | readonly Element<D>[]
  | (D extends "BYTES" | "FP16" | "BF16" ? never : DataByDatatype[D]);

type IsOptional<Tensor> = Tensor extends { readonly optional: true } ? true : false;

type Values<Inputs extends ModelSignature["inputs"]> = {
  readonly [Name in keyof Inputs as IsOptional<Inputs[Name]> extends true ? never : Name]: Value<
    Inputs[Name]["datatype"]
  >;
} & {
  readonly [Name in keyof Inputs as IsOptional<Inputs[Name]> extends true ? Name : never]?:
    | Value<Inputs[Name]["datatype"]>
    | undefined;
};

/** What `generate` takes for a model with this signature. Parameters go under `parameters`, so any other key is a mistake. */
export type GenerateInputs<Signature extends ModelSignature> = string extends keyof Signature["inputs"]
  ? object
  : Values<Signature["inputs"]> &
      Omit<
        {
          readonly id?: string | undefined;
          readonly parameters?: Readonly<Record<string, ParameterValue | undefined>> | undefined;
        },
        keyof Signature["inputs"]
      >;

/** An output with one element is not in a list. */
type Field<Tensor extends TensorSignature> =
  | Element<Tensor["datatype"]>
  | (Tensor extends { readonly shape: readonly 1[] } ? never : Element<Tensor["datatype"]>[]);

/** A reply of the generate routes from a model with this signature. */
export type GenerateReply<Signature extends ModelSignature> = string extends keyof Signature["outputs"]
  ? GenerateResponse
  : { id?: string; model_name: string; model_version: string } & {
      -readonly [Name in keyof Signature["outputs"]]: Field<Signature["outputs"][Name]>;
    };
