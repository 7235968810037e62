import { Cancellation, InferenceError, type InferResponse } from "@x/protocol";
import type { AdminOperation } from "@x/protocol/http";
import { releaseMemory, toInferenceError, totalByteSize } from "@x/protocol/internal";
import type { HostAccess } from "./host-access.js";
import type { ServerCall } from "../contracts/job.js";
import { SendWindow } from "../channel/credit.js";
import type { ChannelEnd } from "../channel/endpoint.js";
import { readExtras } from "../channel/extras.js";
import { type CallOrigin, ended, type ChannelMessage } from "../channel/messages.js";
import { excuse, type RemoteExecution, type RemoteJobs } from "./remote-jobs.js";

interface OpenCall {
  readonly call: ServerCall;
  readonly execution: RemoteExecution;
  readonly window: SendWindow;
}

/** The server's side of the calls that one model process's model makes. */
export class ModelCalls {
  readonly #link: ChannelEnd;
  readonly #host: HostAccess;
  readonly #jobs: RemoteJobs;
  readonly #open = new Map<number, OpenCall>();

  constructor(link: ChannelEnd, host: HostAccess, jobs: RemoteJobs) {
    this.#link = link;
    this.#host = host;
    this.#jobs = jobs;
  }

  onInfer(message: ChannelMessage<"infer">): void {
    const { id, stream } = message;
    const { headers, outputs } = readExtras(message.extras);
    const request = outputs ? { ...message.request, outputs } : message.request;
    void this.#serve(id, message, headers, async (open) => {
      if (stream) {
        await this.#relay(id, this.#host.inferStream(request, open.call), open);
      } else {
        const response = this.#host.unary("infer", request, open.call);
        excuse(open.execution, response);
        this.#respond(id, await response);
        open.call.spent?.forEach(releaseMemory);
      }
      this.#link.send(ended(id));
    });
  }

  onOperation(message: ChannelMessage<"operation">): void {
    const { id } = message;
    const operation = message.operation as AdminOperation;
    const { headers, body } = readExtras(message.extras);
    void this.#serve(id, message, headers, async ({ call, execution }) => {
      const { readOperation, writeAnswer } = await import("../channel/operations.js");
      const answer = this.#host.unary(operation, readOperation(message, body), call);
      excuse(execution, answer);
      this.#link.send({ type: "answer", id, json: await writeAnswer(operation, await answer) });
    });
  }

  onCredit(id: number, weight: number): void {
    this.#open.get(id)?.window.grant(weight);
  }

  onCancel(id: number, error: InferenceError): void {
    const open = this.#open.get(id);
    open?.call.cancellation.cancel(error);
    open?.window.open();
  }

  cancelAll(error: InferenceError): void {
    for (const id of this.#open.keys()) this.onCancel(id, error);
  }

  async #serve(
    id: number,
    { parent, deadlineMs }: CallOrigin,
    headers: ServerCall["headers"],
    run: (open: OpenCall) => Promise<void>,
  ) {
    const owner = this.#jobs.find(parent);
    if (!owner) return this.#link.send(ended(id, new InferenceError("CANCELLED", "the calling request has ended")));
    const call = { cancellation: new Cancellation(), deadlineMs, headers, parent: owner.job, spent: [] };
    const open = { call, execution: owner.execution, window: new SendWindow() };
    this.#open.set(id, open);
    // The model process cancels too, but it may be too busy to.
    const stopListening =
      owner.execution.jobIds.length > 1
        ? undefined
        : owner.job.call.cancellation.onCancel((error) => this.onCancel(id, error));
    try {
      await run(open);
    } catch (thrown) {
      this.#link.send(ended(id, toInferenceError(thrown)));
    }
    stopListening?.();
    this.#open.delete(id);
  }

  #respond(id: number, { model, version, parameters, outputs }: InferResponse): void {
    this.#link.send({ type: "response", id, error: undefined, model, version, parameters, outputs, states: {} });
  }

  async #relay(id: number, stream: AsyncIterable<InferResponse>, { call, execution, window }: OpenCall): Promise<void> {
    const responses = stream[Symbol.asyncIterator]();
    try {
      for (;;) {
        const next = responses.next();
        excuse(execution, next);
        const result = await next;
        if (result.done) return;
        this.#respond(id, result.value);
        const room = window.spend(totalByteSize(result.value.outputs));
        if (room) await room;
        call.cancellation.throwIfCancelled();
      }
    } finally {
      await responses.return?.();
    }
  }
}
