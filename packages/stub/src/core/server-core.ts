import {
  InferenceError,
  type InferRequest,
  type InferResponse,
  type Operation,
  type RequestOf,
  type ResponseOf,
} from "@x/protocol";
import { oneLine, quote, toInferenceError } from "@x/protocol/internal";
import type { ServerCall } from "@x/runtime/internal";
import { Claim } from "../budget/claim.js";
import type { ServerBudget } from "../budget/server-budget.js";
import type { RequestFault, RequestHook } from "../contracts/request-hook.js";
import type { Pace, PinnedModel } from "../contracts/scheduler.js";
import type { Admission, CoreCall, ServerService } from "../contracts/service.js";
import { WireSpan } from "../observability/wire-span.js";
import type { LoadedModel, ModelUser } from "../repository/loaded-model.js";
import type { ResponseCache } from "../scheduling/index.js";
import { Admin, type AdminParts } from "./admin.js";
import { Intake } from "./intake.js";
import { type Receiver, streamOf, StreamReceiver, UnaryReceiver } from "./receivers.js";
import { RegionAccess, usesSharedMemory } from "./region-access.js";
import { RequestJob } from "./request-job.js";
import { validateRequest } from "./validate-request.js";

/** What the core works with. */
export interface CoreParts extends AdminParts {
  readonly budget: ServerBudget;
  readonly cache: ResponseCache | undefined;
  readonly hook: RequestHook;
}

/** The service behind every front end. For an inference it finds the model, checks the request, and makes it a job. */
export class ServerCore implements ServerService {
  /** Once set, only work that is part of something under way is taken: a live sequence's step, or a model's own call. */
  isStopping = false;
  readonly #parts: CoreParts;
  readonly #admin: Admin;
  readonly #intake: Intake;

  constructor(parts: CoreParts) {
    this.#parts = parts;
    this.#admin = new Admin(parts, () => this.isStopping);
    this.#intake = new Intake(parts.cache);
  }

  unary<Name extends Operation>(
    operation: Name,
    request: RequestOf<Name>,
    call: ServerCall,
  ): Promise<ResponseOf<Name>> {
    const response =
      operation === "infer" ? this.#infer(request as InferRequest, call) : this.#admin.run(operation, request, call);
    return response as Promise<ResponseOf<Name>>;
  }

  inferStream(request: InferRequest, call: CoreCall): AsyncIterable<InferResponse> {
    return streamOf(() => this.admit(request, call));
  }

  admit(request: InferRequest, call: CoreCall, pinned?: LoadedModel): Admission {
    const model = this.#route(request, call, pinned);
    const abort = (reason: InferenceError): void => job.abort(reason);
    const account = call.account ?? this.#parts.budget.open(abort);
    const claim = new Claim(account, model.replySize, request.sequence !== undefined);
    const receiver = new StreamReceiver(claim, abort);
    const job = this.#jobFor(model, request, call, receiver, call.account && claim);
    const fault = this.#submit(job, call);
    return {
      decoupled: model.signature.decoupled,
      responses: fault ? fault.afterResponses(receiver) : receiver,
      isLast: model.config.ensembleScheduling && (() => !fault && receiver.isExhausted),
    };
  }

  /** Keeps a model for an ensemble's request, whatever is reloaded meanwhile. */
  pin(id: string, version: string): PinnedModel {
    const model = this.#parts.table.find(id, version);
    const user: ModelUser = { isPending: false, abort: () => undefined };
    model.acquire(user);
    return {
      config: model.config,
      admit: (request, call) =>
        this.admit(request, call, request.sequence ? this.#parts.table.continuing(model, request) : model),
      release: () => model.release(user),
    };
  }

  #infer(request: InferRequest, call: ServerCall): Promise<InferResponse> {
    let fault: RequestFault | undefined;
    const response = new Promise<InferResponse>((resolve, reject) => {
      const model = this.#route(request, call);
      if (model.signature.decoupled) throw decoupledRefusal(model);
      fault = this.#submit(this.#jobFor(model, request, call, new UnaryReceiver(resolve, reject)), call);
    });
    return fault ? fault.afterResponse(response) : response;
  }

  #route(request: InferRequest, call: ServerCall, pinned?: LoadedModel): LoadedModel {
    const { table, hook } = this.#parts;
    hook.onRequest(request, call);
    call.cancellation.throwIfCancelled();
    if (pinned) return pinned;
    if (this.isStopping && !call.parent && !this.#continuesSequence(request)) {
      throw new InferenceError("UNAVAILABLE", "Server is stopping, and takes no new requests", { delivery: "not-run" });
    }
    const model = table.find(request.model, request.version);
    return request.sequence ? table.continuing(model, request) : model;
  }

  #continuesSequence(request: InferRequest): boolean {
    if (!request.sequence || request.sequence.start) return false;
    return this.#parts.table
      .all()
      .some(({ name, scheduler }) => name === request.model && scheduler.hasSequence(request));
  }

  #jobFor(model: LoadedModel, request: InferRequest, call: ServerCall, receiver: Receiver, pace?: Pace): RequestJob {
    const batchSize = checkRequest(model, request);
    const own = call.span instanceof WireSpan ? { ...call, span: call.span.inner } : call;
    return new RequestJob(model, request, batchSize, own, receiver, this.#parts.budget, pace);
  }

  #submit(job: RequestJob, { span }: ServerCall): RequestFault | undefined {
    const { regions, tracing, log, hook } = this.#parts;
    const { model, request } = job;
    if (log.verbose)
      log.debug(
        `${requestLabel(request)}request for ${quote(model.name)} version ${model.version}, batch size ${job.batchSize}`,
      );
    let isWithIntake = false;
    try {
      job.trace = tracing.start(request, model.version, job.call);
      if (job.trace && span instanceof WireSpan) span.surround(job.trace);
      if (usesSharedMemory(request)) job.regions = new RegionAccess(regions, request);
      job.enterBudget();
      const fault = hook.faultFor(model.name, job.call);
      const delay = fault?.beforeRun();
      const inputs = job.regions ? job.regions.read(request.inputs) : request.inputs;
      if (job.regions) hook.onSharedInputs(request, inputs);
      isWithIntake = true;
      this.#intake.submit(job, inputs, delay);
      return fault;
    } catch (thrown) {
      const error = toInferenceError(thrown);
      if (!isWithIntake) this.#intake.refuse(job, error);
      job.finish(error);
      throw error;
    }
  }
}

function checkRequest(model: LoadedModel, request: InferRequest): number {
  try {
    return validateRequest(model.signature, request);
  } catch (thrown) {
    const error = toInferenceError(thrown);
    model.stats.failures.OTHER++;
    throw error.with({ details: requestLabel(request) + error.details });
  }
}

function requestLabel({ id }: InferRequest): string {
  return `[request id: ${oneLine(id.slice(0, 300)) || "<id_unknown>"}] `;
}

function decoupledRefusal({ name }: LoadedModel): InferenceError {
  return new InferenceError(
    "UNIMPLEMENTED",
    `infer doesn't support models with decoupled transaction policy, and ${quote(name)} is one; use inferStream on gRPC, or generateStream`,
  );
}
