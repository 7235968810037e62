import { InferenceError, type InferRequest } from "@x/protocol";
import { toInferenceError, within } from "@x/protocol/internal";
import type { StreamCalls, UnaryAttempt, UnaryCalls } from "../interceptor.js";
import type { ClientSettings } from "../options/client.js";
import type { StreamLimits } from "../options/types.js";
import { Balancer } from "../replicas/balancer.js";
import type { Member } from "../replicas/member.js";
import type { ReplicaSet } from "../replicas/replica-set.js";
import type { StreamSink } from "../streams/response-stream.js";
import { runStream } from "../streams/run-stream.js";
import { Attempts, type Routing } from "./attempts.js";
import { CallGroup } from "./call-group.js";
import { Call, type CallTracker, type CallSettings } from "./call.js";
import { streamChain, type StreamSender, unaryChain, type UnarySender } from "./chain.js";

type Request<Name extends keyof UnaryCalls> = UnaryCalls[Name]["request"];
type Response<Name extends keyof UnaryCalls> = UnaryCalls[Name]["response"];

const UNTRACKED: CallTracker = { add() {}, delete() {} };
const PROBE = { timeoutMs: 1000, retry: false };
const CLOSE_HOOK_MS = 5000;

/** Runs the calls of one client: of all its replicas, or of the one that it is pinned to. */
export class Dispatcher {
  readonly settings: ClientSettings;
  readonly routing: Routing;
  readonly calls: CallGroup;
  readonly pinned: Member | undefined;
  readonly sendStream: StreamSender;
  readonly #sendUnary: UnarySender;
  #released: Promise<void> | undefined;

  constructor(settings: ClientSettings, replicas: ReplicaSet, within?: { parent: Dispatcher; member: Member }) {
    this.settings = settings;
    this.routing = within?.parent.routing ?? {
      replicas,
      balancer: replicas.isPlural ? new Balancer(replicas) : undefined,
      budget: settings.budget,
      probe: (member) => this.#probe(member),
    };
    this.calls = new CallGroup(within?.parent.calls);
    this.pinned = within?.member;
    this.sendStream = streamChain(settings.interceptors);
    this.#sendUnary = unaryChain(settings.interceptors);
  }

  /** The replicas that this dispatcher's calls can go to. */
  get members(): readonly Member[] {
    return this.pinned ? [this.pinned] : this.routing.replicas.members;
  }

  /** A dispatcher for one of the replicas. */
  pin(member: Member): Dispatcher {
    return new Dispatcher(this.settings, this.routing.replicas, { parent: this, member });
  }

  /** An open dispatcher for the same replicas, with connections of its own. */
  clone(): Dispatcher {
    return new Dispatcher(this.settings, this.routing.replicas.copy(this.pinned));
  }

  /** Starts a call that `close` waits for. */
  begin(operation: string, model: string, options: CallSettings): Call {
    return new Call(this.calls, this.settings, operation, model, options);
  }

  /** Runs a call on one replica. */
  unary<Name extends keyof UnaryCalls>(
    name: Name,
    request: Request<Name>,
    options: CallSettings,
  ): Promise<Response<Name>> {
    return this.#run(this.begin(name, modelOf(request), options), name, request, this.pinned);
  }

  /** Runs a streaming call on one replica. */
  stream<Name extends keyof StreamCalls>(
    name: Name,
    request: StreamCalls[Name]["request"],
    options: CallSettings & StreamLimits,
    sink: StreamSink<StreamCalls[Name]["response"]>,
  ): Promise<void> {
    return runStream<Name>(this, this.begin(name, request.model, options), request, options, sink);
  }

  /** Runs a part of a call that has begun. Closing the client neither refuses it nor waits for it, but for the whole. */
  part<Name extends keyof UnaryCalls>(
    name: Name,
    request: Request<Name>,
    options: CallSettings,
  ): Promise<Response<Name>> {
    return this.#run(new Call(UNTRACKED, this.settings, name, modelOf(request), options), name, request, this.pinned);
  }

  /** Runs a call on every replica, and gives the first one's result. `onDone` hears of each that took it. */
  async broadcast<Name extends keyof UnaryCalls>(
    name: Name,
    request: Request<Name>,
    options: CallSettings,
    onDone?: (member: Member) => void,
  ): Promise<Response<Name>> {
    if (this.members.length === 0) await this.resolve(options);
    const { members } = this;
    const outcomes = await Promise.allSettled(
      members.map(async (member) => {
        const result = await this.#run(this.begin(name, modelOf(request), options), name, request, member);
        onDone?.(member);
        return result;
      }),
    );
    const failures = outcomes.flatMap((outcome, index) =>
      outcome.status === "rejected"
        ? [{ address: members[index]!.address, error: toInferenceError(outcome.reason) }]
        : [],
    );
    const [first] = failures;
    if (!first) return (outcomes[0] as PromiseFulfilledResult<Response<Name>>).value;
    if (members.length === 1) throw first.error;
    const reasons = failures.map(({ address, error }) => `${address}: ${error.details}`).join("; ");
    const rest = failures.length < members.length ? ", and took effect on the others" : "";
    throw new InferenceError(
      first.error.code,
      `${name} failed on ${failures.length} of ${members.length} replicas${rest}. ${reasons}`,
      { cause: new AggregateError(failures.map(({ error }) => error)) },
    );
  }

  /** Looks up the client's names now. */
  async resolve(options: CallSettings): Promise<void> {
    const call = this.begin("resolveReplicas", "", options);
    try {
      await call.cancellation.race(this.routing.replicas.refresh());
    } catch (error) {
      call.finish(toInferenceError(error));
      throw error;
    }
    call.finish();
  }

  /** Ends the calls and then, unless this is a replica's dispatcher, the interceptors and the connections. */
  async close(graceMs: number): Promise<void> {
    await this.calls.drain(graceMs);
    if (!this.pinned) await (this.#released ??= this.#release());
  }

  async #run<Name extends keyof UnaryCalls>(
    call: Call,
    name: Name,
    request: Request<Name>,
    pinned: Member | undefined,
  ): Promise<Response<Name>> {
    const attempts = new Attempts(this.routing, call, name, request, pinned);
    for (;;) {
      try {
        const started = attempts.start();
        const attempt = started instanceof Promise ? await started : started;
        const result = attempts.deliver(await this.#sendUnary(attempt as UnaryAttempt));
        attempts.succeeded();
        call.finish();
        return result as Response<Name>;
      } catch (thrown) {
        await attempts.failed(thrown).catch((error: InferenceError) => {
          call.finish(error);
          throw error;
        });
      }
    }
  }

  async #probe(member: Member): Promise<boolean> {
    const ask = <Name extends "serverReady" | "modelReady">(name: Name, request: Request<Name>): Promise<boolean> => {
      const call = this.begin(name, modelOf(request), PROBE);
      call.onClosing = () => call.cancellation.cancel(new InferenceError("CANCELLED", "the client was closed"));
      return this.#run(call, name, request, member);
    };
    // One broken model makes a whole server unready, although it serves the others.
    const model = member.failedModel;
    return (await ask("serverReady", {})) || (model !== "" && ask("modelReady", { model, version: "" }));
  }

  async #release(): Promise<void> {
    const { replicas } = this.routing;
    replicas.stop();
    const { open } = replicas;
    // A hook that fails or hangs must not keep the connections open.
    const hooks = [...new Set(this.settings.interceptors)].map(async (interceptor) => interceptor.close?.(open));
    if (hooks.length > 0) await within(CLOSE_HOOK_MS, Promise.allSettled(hooks), () => []);
    await within(CLOSE_HOOK_MS, Promise.allSettled(open.map((member) => member.close())), () => []);
  }
}

function modelOf(request: object): string {
  return (request as Partial<InferRequest>).model ?? "";
}
