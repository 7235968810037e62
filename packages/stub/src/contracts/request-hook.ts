import type { InferRequest, Tensors } from "@x/protocol";
import type { ServerCall } from "@x/runtime/internal";

/** Lets code outside the core watch inference requests, and make them go wrong. */
export interface RequestHook {
  /** Sees each request before anything is checked. */
  onRequest(request: InferRequest, call: ServerCall): void;
  /** Sees the inputs of a request that has some in shared memory, as they are read. */
  onSharedInputs(request: InferRequest, inputs: Tensors | Promise<Tensors>): void;
  /** Says what is to go wrong for a valid request, if anything. */
  faultFor(model: string, call: ServerCall): RequestFault | undefined;
}

/** What goes wrong for one request. */
export interface RequestFault {
  /** Throws, or gives what the request must wait for before it is queued. */
  beforeRun(): Promise<void> | undefined;
  afterResponse<T>(response: Promise<T>): Promise<T>;
  afterResponses<T>(responses: AsyncIterable<T>): AsyncIterable<T>;
}
