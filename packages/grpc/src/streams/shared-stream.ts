import type { SharedStream } from "@x/client";
import { type CallContext, InferenceError, type InferRequest, type InferResponse } from "@x/protocol";
import { deferred, limitError, quote } from "@x/protocol/internal";
import { decodeStreamReply, encodeInferRequest, malformedReply } from "@x/protocol/grpc";
import type { ChannelSet } from "../calls/connection.js";
import type { ManagedChannel } from "../calls/managed-channel.js";
import { Lane, type LaneListener } from "./lane.js";
import { LaneChoice } from "./lane-choice.js";
import { Responses, unfinishedError } from "./responses.js";
import type { ReadConfig } from "./stream-pool.js";

/** How far a reader may fall behind before the stream waits for it. */
const BEHIND_BYTES = 4 * 1024 * 1024;

interface Pending {
  readonly model: string;
  readonly responses: Responses;
  readonly stopListening: () => void;
  readonly isStep: boolean;
  /** Set once the request has been sent. */
  lane?: Lane;
  /** Whether the stream has given up waiting for the reader. */
  stalled: boolean;
}

/** Many requests on one `ModelStreamInfer` call, told apart by their ids. Mixed kinds of model take a second call. */
export class MultiplexedStream implements SharedStream, LaneListener {
  readonly #connection: ChannelSet;
  readonly #channel: ManagedChannel;
  readonly #context: CallContext;
  readonly #choice: LaneChoice;
  #lanes: readonly Lane[];
  readonly #done = deferred();
  /** By the id on the wire. A request that its caller has left stays until the server has finished with it. */
  readonly #pending = new Map<string, Pending>();
  readonly #unsent = new Map<string, Buffer>();
  readonly #stopListening: () => void;
  /** What the next request waits for: the write of the one before, on that lane, or the choice of its own lane. */
  #waitingFor: Lane | Promise<void> | undefined;
  #ending = false;
  #failure: InferenceError | undefined;
  #hold: Promise<void> | undefined;
  #madeIds = 0;

  constructor(connection: ChannelSet, context: CallContext, readConfig: ReadConfig) {
    context.cancellation.throwIfCancelled();
    this.#connection = connection;
    this.#context = context;
    this.#channel = connection.steadyChannel(context.compression);
    this.#lanes = [new Lane(connection, this.#channel, context, this)];
    this.#choice = new LaneChoice((model) =>
      readConfig({ model, version: "" }, { ...context, compression: undefined }).then(
        (config) => config.modelTransactionPolicy?.decoupled === true,
        // The request itself reports whatever is wrong.
        () => false,
      ),
    );
    this.#stopListening = context.cancellation.onCancel((reason) => {
      for (const { rpc } of this.#lanes) rpc.cancel(reason);
    });
  }

  get done(): Promise<void> {
    return this.#done.promise;
  }

  inferStream(request: InferRequest, { cancellation }: CallContext): AsyncIterable<InferResponse> {
    if (this.#failure) throw this.#failure.with({ delivery: "not-run" });
    if (this.#lanes.length === 0)
      throw new InferenceError("FAILED_PRECONDITION", "the stream has ended; open a new one", { delivery: "not-run" });
    cancellation.throwIfCancelled();
    const { limits, sequences } = this.#connection;
    let id = request.id;
    while (id === "" || this.#pending.has(id)) id = `${request.id}#${++this.#madeIds}`;
    const frame = this.#connection.frame(encodeInferRequest({ ...request, id }, true));
    if (request.sequence) sequences.record(request, this.#channel);

    const capacity = Math.min(BEHIND_BYTES, limits.maxStreamBufferBytes / 2);
    const responses = new Responses(request, sequences, { capacity, onAbandon: () => this.#withdraw(id, pending) });
    const pending: Pending = {
      model: request.model,
      responses,
      isStep: request.sequence !== undefined,
      stalled: false,
      stopListening: cancellation.onCancel((reason) => {
        responses.channel.abort(reason.with({ requestId: request.id }));
        this.#withdraw(id, pending);
      }),
    };
    this.#pending.set(id, pending);
    this.#unsent.set(id, frame);
    this.#write();
    for (const lane of this.#lanes) lane.resume();
    return responses.channel;
  }

  holdUntil(room: Promise<void>): void {
    this.#hold = room;
    void room.then(() => this.#hold === room && (this.#hold = undefined));
  }

  hold(): Promise<void> | undefined {
    return this.#hold;
  }

  end(): void {
    if (this.#ending) return;
    this.#ending = true;
    this.#write();
  }

  onMessage(lane: Lane, bytes: Uint8Array): void {
    const { limits, decoding } = this.#connection;
    const reply = decodeStreamReply(bytes, decoding);
    const id = reply.id === "" ? this.#soleRequest(lane) : reply.id;
    const pending = this.#pending.get(id);
    if (pending?.lane !== lane) {
      if (reply.endOnly && !reply.error) return lane.read();
      throw reply.error ?? malformedReply(`it is for request ${quote(id)}, which is not open on this stream`);
    }
    const { responses } = pending;
    const unread = responses.channel.weight;
    if (unread > 0 && unread + bytes.length > limits.maxStreamBufferBytes && !reply.endOnly && !reply.error) {
      responses.fail(
        limitError(limits, "maxStreamBufferBytes", unread + bytes.length, "this request's unread responses are"),
      );
    }
    const room = responses.accept(reply, bytes.length);
    if (responses.channel.ended) pending.stopListening();
    if (responses.over && this.#pending.delete(id)) lane.count(pending.model, -1);
    if (!room) pending.stalled = false;
    if (room && !pending.stalled && this.#allBehind(lane)) lane.readAfter(room, () => (pending.stalled = true));
    else lane.read();
  }

  /** A lane that fails takes no more requests, and nor does the stream. The other lane finishes those that it has. */
  onEnd(lane: Lane, error: InferenceError | undefined, isStopping: boolean): void {
    const isExpected = this.#ending && this.#unsent.size === 0;
    this.#failure ??= error ?? (isExpected ? undefined : unfinishedError(isStopping));
    this.#lanes = this.#lanes.filter((other) => other !== lane);
    // A status says nothing about how far each of several requests got.
    const isStatus = error?.delivery === "answered" || (error?.delivery === "not-run" && lane.hasReplies);
    const each = isStatus ? error.with({ delivery: "unknown" }) : error;
    for (const [id, pending] of this.#pending) {
      if ((pending.lane ?? lane) !== lane) continue;
      pending.stopListening();
      pending.responses.callEnded(each, isStopping);
      this.#pending.delete(id);
    }
    this.#unsent.clear();
    for (const { rpc } of this.#lanes) rpc.halfClose();
    if (this.#lanes.length > 0) return;
    this.#stopListening();
    if (this.#failure) this.#done.reject(this.#failure);
    else this.#done.resolve();
  }

  /** Requests are written one at a time, so that they reach the server in order whichever lane they take. */
  #write(): void {
    if (this.#waitingFor) return;
    const [id, frame] = this.#unsent.entries().next().value ?? [];
    if (id === undefined || !frame) {
      if (this.#ending) for (const { rpc } of this.#lanes) rpc.halfClose();
      return;
    }
    const pending = this.#pending.get(id)!;
    const chosen = (this.#waitingFor = this.#choice.choose(pending.model, this.#lanes) ?? this.#addLane());
    if (chosen instanceof Promise) return void chosen.then(this.#writeNext);
    this.#unsent.delete(id);
    pending.lane = chosen;
    chosen.count(pending.model, 1);
    chosen.rpc.send(frame, this.#writeNext);
  }

  readonly #writeNext = (): void => {
    this.#waitingFor = undefined;
    this.#write();
  };

  #addLane(): Lane {
    // Another connection could lead to another server.
    if (!this.#channel.isAlive) return this.#lanes[0]!;
    const lane = new Lane(this.#connection, this.#channel, this.#context, this);
    this.#lanes = [...this.#lanes, lane];
    return lane;
  }

  /** The protocol cannot cancel one request, but one that is still here need not be sent, unless steps follow it. */
  #withdraw(id: string, pending: Pending): void {
    pending.stopListening();
    if (!pending.isStep && this.#unsent.delete(id)) this.#pending.delete(id);
  }

  /** The request that a reply with no id is for, if there is no doubt. */
  #soleRequest(lane: Lane): string {
    const open = [...this.#pending].filter(([, pending]) => pending.lane === lane);
    return open.length === 1 ? open[0]![0] : "";
  }

  /** Reading can stop only when that starves nobody. */
  #allBehind(lane: Lane): boolean {
    const behind = Math.min(BEHIND_BYTES, this.#connection.limits.maxStreamBufferBytes / 2) / 2;
    for (const pending of this.#pending.values()) {
      const { ended, weight } = pending.responses.channel;
      if ((pending.lane ?? lane) === lane && !ended && weight < behind) return false;
    }
    return true;
  }
}
