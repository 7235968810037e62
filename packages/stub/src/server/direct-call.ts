import type { CallContext } from "@x/protocol";
import { deliveryOfAnswer, toInferenceError } from "@x/protocol/internal";
import type { DirectCall } from "@x/runtime/internal";

/** A call of `server.client`. Its errors are as a wire would deliver them, even when a fault drops its connection. */
export function beginDirectCall({ cancellation, deadlineMs, headers, span }: CallContext): DirectCall {
  let isDropped = false;
  return {
    call: { cancellation, deadlineMs, headers, span, dropConnection: () => void (isDropped = true) },
    failure(thrown) {
      const error = toInferenceError(thrown);
      if (error === cancellation.reason) return error;
      return error.with({ delivery: isDropped ? "unknown" : deliveryOfAnswer(error.code, error.details) });
    },
  };
}
