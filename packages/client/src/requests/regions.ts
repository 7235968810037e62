import type { CudaRegionRegistration, SystemRegionStatus } from "@x/protocol";
import { fromBase64, invalidArgument, isRecord } from "@x/protocol/internal";
import { checkCount, checkName, checkOptionNames, wrongValue } from "../options/check.js";
import { callOptionNames, OPTION_NAMES } from "../options/names.js";
import type { AllRegions, CallOptions, CudaRegionOptions, SystemRegionOptions } from "../options/types.js";

const SYSTEM_NAMES = callOptionNames("key", "byteSize", "offset");
const CUDA_NAMES = callOptionNames("rawHandle", "deviceId", "byteSize");
const ALL_NAMES = callOptionNames("all");
const CUDA_HANDLE_BYTES = 64;

/** Checks the arguments of `registerSystemSharedMemory`. */
export function buildSystemRegistration(name: string, options: SystemRegionOptions): SystemRegionStatus {
  checkOptionNames(options, SYSTEM_NAMES, "registerSystemSharedMemory");
  return {
    name: checkName(name, "the region name"),
    key: checkName(options.key, "key"),
    offset: checkCount(options.offset ?? 0, "offset", 0),
    byteSize: checkCount(options.byteSize, "byteSize", 0),
  };
}

/** Checks the arguments of `registerCudaSharedMemory`. */
export function buildCudaRegistration(name: string, options: CudaRegionOptions): CudaRegionRegistration {
  checkOptionNames(options, CUDA_NAMES, "registerCudaSharedMemory");
  const given = options.rawHandle;
  const rawHandle = typeof given === "string" ? fromBase64(given) : given;
  if (!ArrayBuffer.isView(rawHandle)) throw wrongValue("rawHandle", "bytes or base64 text", given);
  if (rawHandle.byteLength !== CUDA_HANDLE_BYTES) {
    throw invalidArgument(
      `rawHandle must be the ${CUDA_HANDLE_BYTES} bytes of a CUDA IPC handle, but has ${rawHandle.byteLength}`,
    );
  }
  return {
    name: checkName(name, "the region name"),
    rawHandle,
    deviceId: checkCount(options.deviceId, "deviceId", 0),
    byteSize: checkCount(options.byteSize, "byteSize", 0),
  };
}

/** The region to unregister, which is `""` for all. A name that went missing must never mean all. */
export function regionToUnregister(
  method: string,
  region: string | AllRegions,
  options: CallOptions,
): [name: string, options: CallOptions] {
  checkOptionNames(options, OPTION_NAMES.call, method);
  if (typeof region === "string" && region !== "") return [region, options];
  if (!isRecord(region) || region.all !== true) {
    throw wrongValue(`the first argument of ${method}`, "a region's name, or { all: true } for every region", region);
  }
  checkOptionNames(region, ALL_NAMES, method);
  return ["", { ...region, ...options }];
}
