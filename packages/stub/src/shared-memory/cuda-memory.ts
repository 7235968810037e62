import type { CudaRegionRegistration } from "@x/protocol";
import { invalidArgument, messageOf, quote } from "@x/protocol/internal";
import { DeviceMemory } from "@x/shm/mapping";
import type { ClientMemory } from "./client-memory.js";

/** Opens a client's CUDA region. As in Triton, every failure is the argument's, a machine with no GPU included. */
export async function openCudaMemory(region: CudaRegionRegistration): Promise<ClientMemory> {
  const refusal = `failed to register CUDA shared memory region ${quote(region.name)}`;
  let memory: DeviceMemory;
  try {
    memory = DeviceMemory.open(region.rawHandle, region.deviceId);
  } catch (cause) {
    throw invalidArgument(`${refusal}: ${messageOf(cause)}`, { cause });
  }
  if (region.byteSize <= memory.byteSize) return memory;
  await memory.close();
  throw invalidArgument(
    `${refusal}: invalid args: ${region.byteSize} bytes pass the end of its allocation, which has ${memory.byteSize} bytes`,
  );
}
