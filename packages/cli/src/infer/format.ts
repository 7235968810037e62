import { isUtf8 } from "node:buffer";
import type { InferResponse, Shape, Tensor } from "@x/protocol";
import { elementCount, formatShape, mapValues, oneLine, plainValues } from "@x/protocol/internal";
import { stringifyJson } from "@x/protocol/http";

/** As in numpy: past this many elements, only the edges of each dimension are shown. */
const SHOWN_IN_FULL = 1000;
const EDGE = 3;
const LONGEST_BINARY = 48;

/** A response as JSON values. Bytes that are not text are `{ b64 }`, which inputs take too. */
export function responseToJson(response: InferResponse): unknown {
  const outputs = mapValues(response.outputs, (tensor) => {
    const { datatype, shape } = tensor;
    const at = elementReader(tensor);
    let next = 0;
    const nest = (axis: number): unknown =>
      axis === shape.length ? at(next++) : Array.from({ length: shape[axis]! }, () => nest(axis + 1));
    return { datatype, shape, data: elementCount(shape) === 0 ? [] : nest(0) };
  });
  return { ...response, outputs };
}

/** A response for people: each output's name, datatype and shape, and then its values. */
export function formatResponse({ outputs, parameters }: InferResponse): string {
  const blocks = Object.entries(outputs).map(
    ([name, tensor]) =>
      `${oneLine(name)}  ${tensor.datatype} ${formatShape(tensor.shape)}\n${formatValues(tensor, "\n")}\n`,
  );
  if (Object.keys(parameters).length > 0) blocks.push(`parameters: ${oneLine(stringifyJson(parameters))}\n`);
  return blocks.join("\n");
}

/** One response of a stream, on one line. */
export function formatResponseLine({ outputs }: InferResponse): string {
  const parts = Object.entries(outputs).map(([name, tensor]) => `${oneLine(name)}: ${formatValues(tensor, " ")}`);
  return `${parts.join("  ")}\n`;
}

function formatValues(tensor: Tensor, rowBreak: "\n" | " "): string {
  const shape: Shape = tensor.shape;
  const count = elementCount(shape);
  if (count === 0) return "[]";
  const at = elementReader(tensor);
  const format = (axis: number, start: number): string => {
    const size = shape[axis];
    if (size === undefined) return formatElement(at(start));
    const stride = elementCount(shape.slice(axis + 1));
    const run = (from: number, length: number): string[] =>
      Array.from({ length }, (_, index) => format(axis + 1, start + (from + index) * stride));
    const parts =
      count > SHOWN_IN_FULL && size > 2 * EDGE ? [...run(0, EDGE), "...", ...run(size - EDGE, EDGE)] : run(0, size);
    return `[${parts.join(axis === shape.length - 1 || rowBreak === " " ? ", " : `,\n${" ".repeat(axis + 1)}`)}]`;
  };
  return format(0, 0);
}

type Element = number | bigint | boolean | string | { b64: string };

function formatElement(element: Element): string {
  const isLong = typeof element === "object" && element.b64.length > LONGEST_BINARY;
  return isLong ? `<${Buffer.byteLength(element.b64, "base64")} bytes>` : oneLine(stringifyJson(element));
}

function elementReader(tensor: Tensor): (index: number) => Element {
  if (tensor.datatype === "BYTES") {
    const { data } = tensor as Tensor<"BYTES">;
    return (index) => {
      const bytes = Buffer.from(data[index]!);
      return isUtf8(bytes) ? bytes.toString() : { b64: bytes.toString("base64") };
    };
  }
  const values = plainValues(tensor);
  return values instanceof Float32Array ? (index) => shortestFloat32(values[index]!) : (index) => values[index]!;
}

/** 0.1 in place of 0.10000000149011612: the fewest digits that read back as the same FP32. */
function shortestFloat32(value: number): number {
  for (let digits = 6; digits <= 9 && value !== 0; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return short;
  }
  return value;
}
