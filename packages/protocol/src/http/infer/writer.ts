import { allocatePooled, encodeUtf8, textView, utf8Length } from "../../platform/index.js";
import type { WireEntry } from "../../service/reserved-parameters.js";
import { tensorByteSize, tensorToBytes, writeTensorBytes } from "../../tensor/binary.js";
import { packedForm } from "../../tensor/packed.js";
import { type Tensor, wholeData } from "../../tensor/tensor.js";
import type { EncodedBody } from "../body.js";
import { formatDouble } from "../json/stringify.js";
import { writeJsonData } from "./json-data.js";

/** Up to this size one copy costs less than a second write to the socket. */
const JOINED_BYTES = 32 * 1024;
/** Text is moved off the heap in pieces of about this length. */
const TEXT_PIECE = 1024 * 1024;

/** A `parameters` member with its leading comma, or nothing when there are none. */
export function parametersMember(entries: readonly WireEntry[]): string {
  if (entries.length === 0) return "";
  const members = entries.map(([name, { type, value }]) => {
    const text = type === "string" ? JSON.stringify(value) : type === "double" ? formatDouble(value) : String(value);
    return `${JSON.stringify(name)}:${text}`;
  });
  return `,"parameters":{${members.join(",")}}`;
}

/** Builds an inference body: JSON text, and the binary tensors that follow it. */
export class InferBodyWriter {
  readonly #chunks: Uint8Array[] = [];
  readonly #binary: Tensor[] = [];
  #text = "";
  #jsonByteSize = 0;
  #binaryByteSize = 0;

  /** Adds JSON text. */
  text(text: string): void {
    this.#text += text;
    if (this.#text.length >= TEXT_PIECE) this.#flush();
  }

  /** Adds the entry of a tensor that lies in shared memory. */
  reference(name: string, tensor: Tensor, parameters: readonly WireEntry[]): void {
    this.text(`${describe(name, tensor)}${parametersMember(parameters)}}`);
  }

  /** Adds the entry of a tensor whose bytes follow the JSON. */
  binary(name: string, tensor: Tensor, subject: string): void {
    if (!packedForm(tensor)) wholeData(tensor, subject);
    const byteSize = tensorByteSize(tensor);
    this.text(`${describe(name, tensor)},"parameters":{"binary_data_size":${byteSize}}}`);
    if (byteSize > 0) this.#binary.push(tensor);
    this.#binaryByteSize += byteSize;
  }

  /** Adds the entry of a tensor with its elements. `fix` says what to do about BYTES that are not text. */
  json(name: string, tensor: Tensor, subject: string, fix: string): void {
    this.text(`${describe(name, tensor)},"data":`);
    writeJsonData(tensor, subject, fix, (text) => this.text(text));
    this.text("}");
  }

  /** Gives the body. It has the JSON's size when there are binary bytes, or when `framed` asks for it. */
  end(framed = false): EncodedBody {
    const chunks = this.#chunks;
    const textBytes = utf8Length(this.#text);
    const jsonByteSize = this.#jsonByteSize + textBytes;
    const byteSize = jsonByteSize + this.#binaryByteSize;
    if (byteSize <= JOINED_BYTES) {
      const joined = allocatePooled(byteSize);
      let offset = textView(joined).write(this.#text, 0);
      for (const tensor of this.#binary) offset = writeTensorBytes(tensor, joined, offset);
      chunks.push(joined);
    } else {
      this.#flush();
      for (const tensor of this.#binary) chunks.push(tensorToBytes(tensor));
    }
    return { chunks, byteSize, jsonByteSize: framed || this.#binaryByteSize > 0 ? jsonByteSize : undefined };
  }

  #flush(): void {
    const bytes = encodeUtf8(this.#text);
    this.#chunks.push(bytes);
    this.#jsonByteSize += bytes.length;
    this.#text = "";
  }
}

function describe(name: string, { datatype, shape }: Tensor): string {
  return `{"name":${JSON.stringify(name)},"datatype":"${datatype}","shape":[${shape.join(",")}]`;
}
