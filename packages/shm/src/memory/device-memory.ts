import { InferenceError } from "@x/protocol";
import { invalidArgument } from "@x/protocol/internal";
import type { DeviceHandle } from "../native/bindings.js";
import { addon } from "../native/load.js";
import { checkCount, checkRange } from "./checks.js";

const IPC_HANDLE_BYTES = 64;
const MAX_DEVICE_ID = 2 ** 31 - 1;

const NO_DRIVER = "the NVIDIA driver (libcuda.so.1) is not available; install it or, in Docker, pass --gpus";

/** By CUresult, with -1 for a driver that did not load. */
const EXPLANATIONS = new Map<number, readonly [code: InferenceError["code"], advice: string]>([
  [-1, ["FAILED_PRECONDITION", NO_DRIVER]],
  [2, ["RESOURCE_EXHAUSTED", "the device is out of memory"]],
  [34, ["FAILED_PRECONDITION", `${NO_DRIVER}; the library found is the CUDA toolkit's link-time stub`]],
  [100, ["FAILED_PRECONDITION", "there is no CUDA device; check nvidia-smi and CUDA_VISIBLE_DEVICES"]],
  [101, ["INVALID_ARGUMENT", "there is no CUDA device with that id; check nvidia-smi and CUDA_VISIBLE_DEVICES"]],
]);

function explain(action: string, cause: unknown): unknown {
  const { cudaResult, message } = cause as Error & { cudaResult?: number };
  if (cudaResult === undefined) return cause;
  const [code, advice] = EXPLANATIONS.get(cudaResult) ?? ["INTERNAL", "the CUDA driver refused"];
  return new InferenceError(code, `cannot ${action}: ${advice} (${message})`, { cause });
}

function acquire(action: string, deviceId: number, call: () => DeviceHandle): DeviceHandle {
  checkCount("deviceId", deviceId);
  if (deviceId > MAX_DEVICE_ID) throw invalidArgument(`there is no CUDA device ${deviceId}`);
  try {
    return call();
  } catch (cause) {
    throw explain(`${action} on CUDA device ${deviceId}`, cause);
  }
}

/** How many CUDA devices this process can use: 0 without the addon, the driver or a GPU. It never throws. */
export function cudaDeviceCount(): number {
  try {
    return addon().cudaCountDevices();
  } catch {
    return 0;
  }
}

/** Memory on a CUDA device that two processes share. Copies run off the event loop. */
export class DeviceMemory implements AsyncDisposable {
  readonly byteSize: number;
  readonly deviceId: number;
  readonly #handle: DeviceHandle;
  readonly #jobs = new Set<Promise<void>>();
  #closing: Promise<void> | undefined;

  private constructor(handle: DeviceHandle, deviceId: number) {
    this.byteSize = handle.byteSize;
    this.deviceId = deviceId;
    this.#handle = handle;
  }

  /** Allocates zeroed memory. */
  static allocate(byteSize: number, deviceId: number): DeviceMemory {
    checkCount("byteSize", byteSize, 1);
    const allocate = () => addon().cudaAllocate(deviceId, byteSize);
    return new DeviceMemory(acquire(`allocate ${byteSize} bytes`, deviceId, allocate), deviceId);
  }

  /** Opens memory that another process allocated. */
  static open(ipcHandle: Uint8Array, deviceId: number): DeviceMemory {
    if (ipcHandle.byteLength !== IPC_HANDLE_BYTES) {
      const problem = `a CUDA IPC handle has ${IPC_HANDLE_BYTES} bytes, but this one has ${ipcHandle.byteLength}`;
      throw invalidArgument(problem);
    }
    const open = () => addon().cudaImport(deviceId, ipcHandle);
    return new DeviceMemory(acquire("open the IPC handle", deviceId, open), deviceId);
  }

  /** The 64 bytes by which another process opens this memory. */
  get ipcHandle(): Uint8Array {
    return new Uint8Array(this.#handle.ipcHandle);
  }

  /** Copies `source` to `offset`. Once this resolves, other processes see the bytes. */
  async write(offset: number, source: Uint8Array): Promise<void> {
    checkRange(offset, source.byteLength, this.byteSize, "the CUDA memory");
    await this.#run("copy to", () => addon().cudaCopyIn(this.#handle, offset, source));
  }

  /** Fills `target` from `offset`. */
  async read(offset: number, target: Uint8Array): Promise<void> {
    checkRange(offset, target.byteLength, this.byteSize, "the CUDA memory");
    await this.#run("copy from", () => addon().cudaCopyOut(this.#handle, offset, target));
  }

  /** Waits for all the work that this process has queued on the device. */
  synchronize(): Promise<void> {
    return this.#run("synchronize", () => addon().cudaSynchronize(this.#handle));
  }

  /** Waits for copies in flight, then frees the memory or lets go of it. May be called any number of times. */
  close(): Promise<void> {
    return (this.#closing ??= this.#release());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #release(): Promise<void> {
    await Promise.allSettled(this.#jobs);
    try {
      await addon().cudaRelease(this.#handle);
    } catch (cause) {
      throw explain(`free memory on CUDA device ${this.deviceId}`, cause);
    }
  }

  async #run(verb: string, start: () => Promise<void>): Promise<void> {
    if (this.#closing) throw new InferenceError("FAILED_PRECONDITION", "the CUDA memory is closed");
    const job = start();
    this.#jobs.add(job);
    try {
      await job;
    } catch (cause) {
      throw explain(`${verb} CUDA device ${this.deviceId}`, cause);
    } finally {
      this.#jobs.delete(job);
    }
  }
}
