import { type Datatype, DEFAULT_LIMITS, Tensor, tensorByteSize, tensorFromBytes, type Tensors } from "@x/protocol";
import { writeTensorBytes } from "@x/protocol/internal";
import { brokenFrame, type FieldReader } from "./frame-reader.js";
import type { FieldWriter } from "./frame-writer.js";
import { readChoice, readList, readRecord, writeList, writeRecord } from "./value-codec.js";

/** Where a message's large tensors go, and where they come from. */
export interface TensorSlots {
  /** Copies a tensor to a new slot, or gives nothing when it is to travel in the frame. */
  store(tensor: Tensor, byteSize: number): number | undefined;
  /** The bytes of a slot that the other side has filled. They are not copied again. */
  fetch(slot: number, byteSize: number): Uint8Array;
}

/** Each datatype at the index of Triton's number for it. */
const BY_NUMBER: readonly (Datatype | undefined)[] = [
  undefined,
  "BOOL",
  "UINT8",
  "UINT16",
  "UINT32",
  "UINT64",
  "INT8",
  "INT16",
  "INT32",
  "INT64",
  "FP16",
  "FP32",
  "FP64",
  "BYTES",
  "BF16",
];
const PLACE = { frame: 0, pool: 1, region: 2 } as const;
// The host has applied its limits to what it sends. Sizes are still checked against the bytes.
const limits = { ...DEFAULT_LIMITS, maxRank: Infinity, maxBytesElements: Infinity };
const FROM_FRAME = { subject: "a tensor on the channel", limits, copy: true };
const FROM_POOL = { ...FROM_FRAME, copy: false };

export function writeTensors(writer: FieldWriter, tensors: Tensors, slots: TensorSlots): void {
  writeRecord(writer, tensors, (_, tensor) => writeTensor(writer, tensor, slots));
}

export function readTensors(reader: FieldReader, slots: TensorSlots): Tensors {
  return readRecord(reader, () => readTensor(reader, slots));
}

function writeTensor(writer: FieldWriter, tensor: Tensor, slots: TensorSlots): void {
  writer.u8(BY_NUMBER.indexOf(tensor.datatype));
  writeList(writer, tensor.shape, (size) => writer.int64(size));
  const range = tensor.sharedMemory;
  if (range) {
    writer.u8(PLACE.region);
    writer.text(range.region);
    writer.int64(range.offset);
    return writer.int64(range.byteSize);
  }
  const byteSize = tensorByteSize(tensor);
  const slot = slots.store(tensor, byteSize);
  writer.u8(slot === undefined ? PLACE.frame : PLACE.pool);
  if (slot === undefined) return writer.block(byteSize, (target, offset) => writeTensorBytes(tensor, target, offset));
  writer.u32(slot);
  writer.u32(byteSize);
}

function readTensor(reader: FieldReader, slots: TensorSlots): Tensor {
  const datatype = readChoice(reader, BY_NUMBER, "datatype");
  const shape = readList(reader, () => reader.count());
  switch (reader.u8()) {
    case PLACE.frame:
      return tensorFromBytes(datatype, shape, reader.block(), FROM_FRAME);
    case PLACE.pool:
      return tensorFromBytes(datatype, shape, slots.fetch(reader.u32(), reader.u32()), FROM_POOL);
    case PLACE.region:
      return Tensor.reference(datatype, shape, {
        region: reader.text(),
        offset: reader.count(),
        byteSize: reader.count(),
      });
    default:
      throw brokenFrame("a tensor lies in no known place");
  }
}
