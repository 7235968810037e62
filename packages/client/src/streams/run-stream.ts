import type { InferenceError } from "@x/protocol";
import { clockMs, invalidArgument, nextTurn, toInferenceError } from "@x/protocol/internal";
import { Attempts, type Routing } from "../calls/attempts.js";
import type { Call } from "../calls/call.js";
import type { StreamSender } from "../calls/chain.js";
import { startTimer } from "../calls/timing.js";
import type { StreamAttempt, StreamCalls, StreamResult } from "../interceptor.js";
import { checkDuration } from "../options/check.js";
import type { CallOptions, StreamLimits } from "../options/types.js";
import type { Member } from "../replicas/member.js";
import type { StreamSink } from "./response-stream.js";

/** Where a streaming call goes. */
export interface StreamRoute {
  readonly routing: Routing;
  readonly pinned: Member | undefined;
  readonly sendStream: StreamSender;
}

const SECOND_RESPONSE = 'the model sent a second response, which overwrites the first in "into"; leave that option out';

/** Runs a streaming call to its end, and finishes it. Attempts are repeated only until the first response. */
export async function runStream<Name extends keyof StreamCalls>(
  route: StreamRoute,
  call: Call,
  request: StreamCalls[Name]["request"],
  options: StreamLimits & Pick<CallOptions, "signal">,
  sink: StreamSink<StreamCalls[Name]["response"]>,
): Promise<void> {
  const { cancellation } = call;
  let timer: NodeJS.Timeout | undefined;
  let failure: InferenceError | undefined;
  sink.signal = options.signal;
  sink.onLeave = (reason) => cancellation.cancel(reason);
  cancellation.onCancel((reason) => {
    sink.abort(reason);
    clearTimeout(timer);
    // An interceptor that is stuck must not hold a cancelled call. The others get a turn to unwind first.
    nextTurn(() => call.finish(reason));
  });
  try {
    const firstMs = checkDuration(options.firstResponseTimeoutMs, "firstResponseTimeoutMs");
    const idleMs = checkDuration(options.idleTimeoutMs, "idleTimeoutMs");
    const onIdle = (): void => call.expire("sent no further response", "idleTimeoutMs", idleMs!);
    timer = startTimer(() => call.expire("sent no first response", "firstResponseTimeoutMs", firstMs!), firstMs);
    const attempts = new Attempts(route.routing, call, call.operation as Name, request, route.pinned);
    for (let hasBegun = false; ;) {
      try {
        const started = attempts.start();
        const attempt = started instanceof Promise ? await started : started;
        const { span } = attempt.call;
        const sentMs = span ? clockMs() : 0;
        let held: StreamResult | undefined;
        for await (const response of route.sendStream(attempt as StreamAttempt)) {
          if (!hasBegun) span?.record("first response", sentMs, clockMs());
          hasBegun = true;
          if (timer) clearTimeout(timer);
          if (held) throw invalidArgument(SECOND_RESPONSE);
          // A later response would be written to the same memory, so this one is good only once it is known to be alone.
          if (attempts.writesInPlace) held = response;
          const room = held ? undefined : sink.push(response);
          if (room) await room;
          cancellation.throwIfCancelled();
          timer = startTimer(onIdle, idleMs);
        }
        cancellation.throwIfCancelled();
        if (held) void sink.push(attempts.deliver(held));
        return attempts.succeeded();
      } catch (thrown) {
        await attempts.failed(thrown, hasBegun);
      }
    }
  } catch (error) {
    throw (failure = toInferenceError(error));
  } finally {
    clearTimeout(timer);
    call.finish(failure);
  }
}
