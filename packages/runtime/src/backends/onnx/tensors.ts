import { type Datatype, DATATYPES, type Shape, Tensor, toConfigDataType } from "@x/protocol";
import { ARRAY_TYPES, buildTensor, elementSize, invalidArgument, messageOf, quote } from "@x/protocol/internal";
import type { OrtTensor, OrtValueInfo } from "./runtime.js";

const ortType = (datatype: Datatype): string =>
  datatype === "BYTES" ? "string" : datatype.toLowerCase().replace("fp", "float");
const ORT_TYPES = new Map(DATATYPES.map((datatype) => [datatype, ortType(datatype)]));
const DATATYPE_BY_ORT_TYPE = new Map(DATATYPES.map((datatype) => [ortType(datatype), datatype]));

/** A graph's input or output as a config entry with its whole shape. */
export function declareTensor({ name, type = "", shape = [] }: OrtValueInfo) {
  const datatype = DATATYPE_BY_ORT_TYPE.get(type);
  if (!datatype) {
    throw invalidArgument(`the graph's ${quote(name)} is of type ${type}, which the inference protocol cannot carry`);
  }
  const dims = shape.map((size) => (typeof size === "number" ? size : -1));
  return { name, dataType: toConfigDataType(datatype), dims };
}

/** An input as the runtime takes it. Numbers are not copied. */
export function toOrtTensor(input: Tensor, shape: Shape, name: string): OrtTensor {
  const { datatype, data } = input;
  return {
    location: "cpu",
    type: ORT_TYPES.get(datatype)!,
    dims: shape,
    data: Array.isArray(data) ? ortStrings(input, name) : data,
  };
}

/** An output of the runtime as a tensor. Numbers are not copied. */
export function fromOrtTensor({ type, dims, data }: OrtTensor, name: string): Tensor {
  const datatype = DATATYPE_BY_ORT_TYPE.get(type)!;
  if (Array.isArray(data) || datatype === "BYTES") {
    return buildTensor(data, { datatype, shape: dims }, `output ${quote(name)}`);
  }
  const elements = new ARRAY_TYPES[datatype](data.buffer, data.byteOffset, data.byteLength / elementSize(datatype));
  return new Tensor(datatype, [...dims], elements);
}

/** The binding takes JavaScript strings and cuts them at a NUL, so anything else would change silently. */
function ortStrings(input: Tensor, name: string): string[] {
  const problem = `input ${quote(name)} must hold UTF-8 text without NUL bytes, as ONNX Runtime needs`;
  let strings: string[];
  try {
    strings = input.strings();
  } catch (cause) {
    throw invalidArgument(`${problem}: ${messageOf(cause)}`, { cause });
  }
  const index = strings.findIndex((text) => text.includes("\0"));
  if (index >= 0) throw invalidArgument(`${problem}, but the element at index ${index} has one`);
  return strings;
}
