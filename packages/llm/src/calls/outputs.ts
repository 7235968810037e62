import type { GenerateResponse, GenerateScalar, InferResponse, Tensors } from "@x/protocol";
import { plainValues } from "@x/protocol/internal";
import type { DialectOutputs } from "../dialects/dialect.js";
import { decodeUtf8 } from "../text/utf8.js";

/** The outputs of a response that came as tensors. */
export class TensorOutputs implements DialectOutputs {
  readonly #outputs: Tensors;

  constructor(response: InferResponse) {
    this.#outputs = response.outputs;
  }

  raw(name: string): Uint8Array | undefined {
    const first = this.#outputs[name]?.data[0];
    return typeof first === "object" ? first : undefined;
  }

  text(name: string): string | undefined {
    const bytes = this.raw(name);
    return bytes && decodeUtf8(bytes);
  }

  number(name: string): number | undefined {
    const tensor = this.#outputs[name];
    if (!tensor || tensor.data.length === 0) return undefined;
    return Number(tensor.datatype === "FP16" || tensor.datatype === "BF16" ? tensor.toFloat32()[0] : tensor.data[0]);
  }

  numbers(name: string): number[] | undefined {
    const tensor = this.#outputs[name];
    return tensor && Array.from(plainValues(tensor), Number);
  }
}

/** The outputs of a response that came as the JSON of a generate route, where one element is not in a list. */
export class JsonOutputs implements DialectOutputs {
  readonly #reply: GenerateResponse;

  constructor(reply: GenerateResponse) {
    this.#reply = reply;
  }

  raw(name: string): string | undefined {
    return this.text(name);
  }

  text(name: string): string | undefined {
    const first = this.#first(name);
    return typeof first === "string" ? first : undefined;
  }

  number(name: string): number | undefined {
    const first = this.#first(name);
    return first === undefined ? undefined : Number(first);
  }

  numbers(name: string): number[] | undefined {
    const value = this.#reply[name];
    return value === undefined ? undefined : [value].flat().map(Number);
  }

  #first(name: string): GenerateScalar | undefined {
    const value = this.#reply[name];
    return Array.isArray(value) ? value[0] : value;
  }
}
