import type { InferenceClient } from "@x/client";
import type { Cancellation, InferenceError, InferenceService } from "@x/protocol";
import type { Job, ServerCall } from "../contracts/job.js";
import type { ModelContext } from "./context.js";
import type { ModelDefinition } from "./definition.js";
import type { OutputReader } from "./outputs.js";
import type { SequenceStates } from "./sequence-states.js";

/** On whose behalf a model's client calls: an execution, or a hook that may not call at all. */
export interface CallOwner {
  /** When and why a call is refused now, if it is. The text follows "made a call" in the error. */
  readonly refusal: string | undefined;
  /** Fires when the calls that are pending must stop. */
  readonly calls?: Cancellation;
  readonly deadlineMs?: number | undefined;
  readonly parent?: Job;
}

/** How a model reaches its server. */
export interface ServerAccess {
  readonly service: InferenceService<ServerCall>;
  /** Called when the model is done with a job, just before the job ends. */
  readonly onComputed?: ((job: Job) => void) | undefined;
  /** Whether the model shares the server's memory, so that tensors must be copied on their way in and out. */
  readonly inline: boolean;
  /** Makes a model's client. It is passed in so that the client's code is loaded only for a model that calls. */
  readonly createClient: (model: string, server: ServerAccess, owner: CallOwner) => InferenceClient;
}

/** What all executions of one instance share. */
export interface InstanceScope {
  readonly definition: ModelDefinition;
  readonly context: ModelContext;
  readonly server: ServerAccess;
  readonly decoupled: boolean;
  readonly outputs: OutputReader;
  /** What a call fails with when it is still pending at the end of its request. */
  readonly abandoned: InferenceError;
  /** Present for a model whose sequences have state objects. */
  readonly states: SequenceStates | undefined;
}
