import {
  type CallContext,
  type InferRequest,
  type InferResponse,
  Tensor,
  tensorByteSize,
  tensorFromBytes,
} from "@x/protocol";
import { getOwn, invalidArgument, quote, setOwn, writeTensorBytes } from "@x/protocol/internal";
import { usedBytes } from "../used-bytes.js";
import type { TransferPlan } from "./plan.js";
import type { Slot } from "./slot.js";

/** Copies the planned inputs into a slot, and gives the request that refers to it. */
export function loadSlot(request: InferRequest, plan: TransferPlan, slot: Slot, call: CallContext): InferRequest {
  // Once a call has ended, its inputs and its `into` arrays are the caller's again.
  call.cancellation.throwIfCancelled();
  const inputs = { ...request.inputs };
  for (const { name, offset, byteSize } of plan.inputs) {
    const input = getOwn(inputs, name)!;
    // Otherwise the server would get what an earlier call left in the slot.
    if (tensorByteSize(input) !== byteSize) {
      throw invalidArgument(`input ${quote(name)} was changed or transferred during the call`, { delivery: "not-run" });
    }
    writeTensorBytes(input, slot.bytes, offset);
    setOwn(inputs, name, Tensor.reference(input.datatype, input.shape, { region: slot.name, offset, byteSize }));
  }
  if (plan.outputs.length === 0) return { ...request, inputs };
  const outputs = { ...plan.requested };
  for (const { name, offset, byteSize } of plan.outputs) {
    setOwn(outputs, name, { sharedMemory: { region: slot.name, offset, byteSize } });
  }
  return { ...request, inputs, outputs };
}

/** Copies the planned outputs out of a slot, so that the result is the caller's and the slot can be used again. */
export function unloadSlot(response: InferResponse, plan: TransferPlan, slot: Slot, call: CallContext): InferResponse {
  call.cancellation.throwIfCancelled();
  if (plan.outputs.length === 0) return response;
  const outputs = { ...response.outputs };
  for (const { name, offset, byteSize } of plan.outputs) {
    const output = getOwn(outputs, name);
    if (!output?.sharedMemory) continue;
    const subject = `output ${quote(name)}`;
    const room = slot.bytes.subarray(offset, offset + byteSize);
    const bytes = room.subarray(0, usedBytes(output, byteSize, room, subject));
    const { into } = getOwn(plan.requested, name)!;
    setOwn(outputs, name, tensorFromBytes(output.datatype, output.shape, bytes, { subject, into, copy: true }));
  }
  slot.checkIntact();
  return { ...response, outputs };
}
