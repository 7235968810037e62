import {
  type Cancellation,
  InferenceError,
  type InferenceService,
  type InferRequest,
  type InferResponse,
  type Operation,
  type RequestOf,
  type ResponseOf,
  Tensor,
} from "@x/protocol";
import type { AdminOperation } from "@x/protocol/http";
import { Channel, mapValues, quote, totalByteSize } from "@x/protocol/internal";
import { ReceiveWindow } from "../channel/credit.js";
import type { ChannelEnd } from "../channel/endpoint.js";
import { type Extras, writeExtras } from "../channel/extras.js";
import { type CallOrigin, type ChannelMessage, nextId } from "../channel/messages.js";
import type { MetricFamily, MetricLabelValues, MetricUpdate } from "../contracts/host.js";
import type { ServerCall } from "../contracts/job.js";
import type { ReceivedJob } from "./received-job.js";

type Reply = ChannelMessage<"response" | "answer">;

interface Receiver {
  push(reply: Reply): unknown;
  end(error: InferenceError | undefined): void;
  abort(error: InferenceError): void;
}

/** The host, as the model in a model process calls it. */
export class HostProxy implements InferenceService<ServerCall> {
  /** Whether the host is a plain one, which takes no extras and no shared-memory ranges. */
  isPlain = false;
  readonly #link: ChannelEnd;
  readonly #pending = new Map<number, { receiver: Receiver; stopListening: (() => void) | undefined }>();
  #lastId = 0;

  constructor(link: ChannelEnd) {
    this.#link = link;
  }

  unary<Name extends Operation>(
    operation: Name,
    request: RequestOf<Name>,
    call: ServerCall,
  ): Promise<ResponseOf<Name>> {
    const response =
      operation === "infer"
        ? this.#infer(request as InferRequest, call)
        : this.#operate(operation, request as RequestOf<AdminOperation>, call);
    return response as Promise<ResponseOf<Name>>;
  }

  async *inferStream(request: InferRequest, call: ServerCall): AsyncIterable<InferResponse> {
    const message = this.#inferMessage(request, call, true);
    const { id } = message;
    const window = new ReceiveWindow();
    const replies = new Channel<ChannelMessage<"response">>({
      capacity: Infinity,
      onAbandon: () => this.#cancel(id, new InferenceError("CANCELLED", "the calling model stopped reading")),
    });
    this.#start(message, call.cancellation, replies);
    for await (const reply of replies) {
      const weight = window.consume(totalByteSize(reply.outputs));
      if (weight > 0) this.#link.send({ type: "credit", id, weight });
      yield responseIn(reply, request);
    }
  }

  updateMetric(update: MetricUpdate): void {
    this.#link.send({ type: "metric", id: 0, ...update });
  }

  async readMetric(family: MetricFamily, labels: MetricLabelValues): Promise<number> {
    const message = { type: "metric", id: this.#newId(), action: "read", family, labels, value: 0 } as const;
    return Number((await this.#ask<ChannelMessage<"answer">>(message, undefined)).json);
  }

  onReply(reply: Reply): void {
    // An answer is the whole of its reply, and no `end` follows.
    const receiver = reply.type === "answer" ? this.#take(reply.id) : this.#pending.get(reply.id)?.receiver;
    receiver?.push(reply);
  }

  onEnd(id: number, error: InferenceError | undefined): void {
    this.#take(id)?.end(error);
  }

  async #infer(request: InferRequest, call: ServerCall): Promise<InferResponse> {
    return responseIn(
      await this.#ask<ChannelMessage<"response">>(this.#inferMessage(request, call, false), call.cancellation),
      request,
    );
  }

  async #operate(operation: AdminOperation, request: RequestOf<AdminOperation>, call: ServerCall): Promise<unknown> {
    const { writeOperation, readAnswer } = await import("../channel/operations.js");
    const [fields, body] = writeOperation(operation, request);
    const message = { type: "operation", id: this.#newId(), ...fields, ...this.#originOf(call, { body }) } as const;
    return await readAnswer(operation, (await this.#ask<ChannelMessage<"answer">>(message, call.cancellation)).json);
  }

  #inferMessage(given: InferRequest, call: ServerCall, stream: boolean): ChannelMessage<"infer"> {
    const [name] = Object.entries(given.outputs ?? {}).find(([, one]) => one.classification || one.sharedMemory) ?? [];
    if (this.isPlain && name !== undefined) {
      const details = `a model inside Triton cannot ask for output ${quote(name)} as classes or in shared memory; ask for the plain tensor`;
      throw new InferenceError("UNIMPLEMENTED", details);
    }
    const request = this.isPlain ? { ...given, inputs: mapValues(given.inputs, byValue) } : given;
    const { parent, deadlineMs, extras } = this.#originOf(call, name === undefined ? {} : { outputs: given.outputs });
    return { type: "infer", id: this.#newId(), parent, deadlineMs, stream, request, extras };
  }

  #originOf({ parent, deadlineMs, headers }: ServerCall, extras: Extras): CallOrigin {
    // The host knows the members of a batch that was joined here, and not the batch.
    const members = parent!.members;
    const job = members ? (members.find(({ call }) => !call.cancellation.reason) ?? members[0]) : parent;
    const json = this.isPlain ? "" : writeExtras(headers ? { ...extras, headers } : extras);
    return { parent: (job as ReceivedJob).id, deadlineMs, extras: json };
  }

  #ask<Wanted extends Reply>(message: ChannelMessage, cancellation: Cancellation | undefined): Promise<Wanted> {
    return new Promise((resolve, reject) => {
      let isAnswered = false;
      const push = (reply: Reply): void => {
        isAnswered = true;
        resolve(reply as Wanted);
      };
      const end = (error: InferenceError | undefined): void => {
        if (!isAnswered) reject(error ?? new InferenceError("INTERNAL", "the call ended without a response"));
      };
      this.#start(message, cancellation, { push, end, abort: reject });
    });
  }

  #start(message: ChannelMessage, cancellation: Cancellation | undefined, receiver: Receiver): void {
    cancellation?.throwIfCancelled();
    this.#link.send(message);
    const stopListening = cancellation?.onCancel((error) => this.#cancel(message.id, error));
    this.#pending.set(message.id, { receiver, stopListening });
  }

  #cancel(id: number, error: InferenceError): void {
    const pending = this.#take(id);
    if (pending) this.#link.send({ type: "cancel", id, error });
    pending?.abort(error);
  }

  #take(id: number): Receiver | undefined {
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    pending?.stopListening?.();
    return pending?.receiver;
  }

  #newId(): number {
    return (this.#lastId = nextId(this.#lastId));
  }
}

function responseIn({ error, model, version, parameters, outputs }: ChannelMessage<"response">, { id }: InferRequest) {
  if (error) throw error;
  return { model, version, id, parameters, outputs };
}

function byValue(tensor: Tensor): Tensor {
  return tensor.sharedMemory ? new Tensor(tensor.datatype, tensor.shape, tensor.data) : tensor;
}
