import type { RequestHook } from "../contracts/request-hook.js";
import type { FaultInjector } from "./faults.js";
import type { RequestRecorder } from "./recorder.js";

/** Plugs a server's faults and its recorder into the core. */
export function testingHook(faults: FaultInjector, recorder: RequestRecorder | undefined): RequestHook {
  return {
    onRequest: (request, call) => recorder?.record(request, call),
    onSharedInputs: (request, inputs) => recorder?.complete(request, inputs),
    faultFor: (model, call) => faults.take(model, call),
  };
}
