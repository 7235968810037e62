import type { InferRequest } from "@x/protocol";
import { checkParameterName, setOwn } from "@x/protocol/internal";
import type { ServerCall } from "@x/runtime/internal";
import type { ServerService } from "../contracts/service.js";
import { streamOf } from "./receivers.js";

/** The service for a front end whose headers that match `pattern` reach models as string parameters. */
export function forwardingHeaders(service: ServerService, pattern: RegExp | undefined): ServerService {
  if (!pattern) return service;
  const forward = (request: InferRequest, { headers = {} }: ServerCall): InferRequest => {
    const parameters = { ...request.parameters };
    for (const [name, value] of Object.entries(headers)) {
      // Unlike test(), search() keeps no state on a pattern with the g flag.
      if (name.search(pattern) < 0) continue;
      checkParameterName(name);
      setOwn(parameters, name, value);
    }
    return { ...request, parameters };
  };
  return {
    unary: async (operation, request, call) =>
      service.unary(
        operation,
        operation === "infer" ? (forward(request as InferRequest, call) as typeof request) : request,
        call,
      ),
    admit: (request, call) => service.admit(forward(request, call), call),
    inferStream: (request, call) => streamOf(() => service.admit(forward(request, call), call)),
  };
}
