import { InferenceClient, type Transport } from "@x/client";
import { type CallContext, Cancellation, DEFAULT_LIMITS, InferenceError, type Limits } from "@x/protocol";
import { mapValues, quote } from "@x/protocol/internal";
import { type DirectCall, DirectTransport } from "./direct-transport.js";
import { handled, HandledPromise } from "./failures.js";
import type { CallOwner, ServerAccess } from "./instance-scope.js";

/** A model's calls are inside the server's limits already, as they are when they come from a model process. */
const NO_LIMITS = mapValues({ ...DEFAULT_LIMITS }, () => Infinity) as unknown as Limits;

/** An ordinary client, except that a call that the model does not wait for cannot become an unhandled rejection. */
class ModelClient extends InferenceClient {
  readonly inline: boolean;

  constructor(transport: Transport, inline: boolean) {
    super(transport, { retry: false });
    this.inline = inline;
  }
}
wrapMethods(InferenceClient.prototype);

function wrapMethods(prototype: object): void {
  if (prototype === Object.prototype) return;
  wrapMethods(Object.getPrototypeOf(prototype) as object);
  for (const name of Object.getOwnPropertyNames(prototype)) {
    const method: unknown = Object.getOwnPropertyDescriptor(prototype, name)?.value;
    if (name === "constructor" || typeof method !== "function") continue;
    const value = function (this: ModelClient, ...args: unknown[]): unknown {
      const result: unknown = Reflect.apply(method, this, args);
      if (!(result instanceof Promise)) return result;
      // A model process outlives any stray rejection. An inline model shares a process that might not.
      return this.inline ? HandledPromise.of(result) : handled(result);
    };
    Object.defineProperty(ModelClient.prototype, name, { value, writable: true, configurable: true });
  }
}

/** The client that a model calls its own server with. */
export function createModelClient(model: string, server: ServerAccess, owner: CallOwner): InferenceClient {
  const transport = new DirectTransport({
    address: "this server",
    service: server.service,
    limits: server.inline ? NO_LIMITS : undefined,
    begin: (context) => beginCall(model, owner, context),
  });
  return new ModelClient(transport, server.inline);
}

/** A call inherits its owner's deadline, cancellation and trace. */
function beginCall(model: string, owner: CallOwner, context: CallContext): DirectCall {
  const { refusal } = owner;
  if (refusal) throw new InferenceError("FAILED_PRECONDITION", `model ${quote(model)} made a call ${refusal}`);
  const { calls, parent, deadlineMs = Infinity } = owner;
  calls?.throwIfCancelled();
  const cancellation = new Cancellation();
  const cancel = (reason: InferenceError): void => cancellation.cancel(reason);
  const leaveOwner = calls?.onCancel(cancel);
  const leaveCaller = context.cancellation.onCancel(cancel);
  const earliest = Math.min(deadlineMs, context.deadlineMs ?? Infinity);
  return {
    call: { cancellation, parent, headers: context.headers, deadlineMs: earliest === Infinity ? undefined : earliest },
    end() {
      leaveOwner?.();
      leaveCaller();
    },
  };
}
