import type { InferenceError } from "@x/protocol";
import { asHavingRun } from "@x/protocol/internal";
import type { ChannelEnd } from "../../channel/endpoint.js";
import type { JobMessage } from "../../channel/messages.js";
import type { Signature } from "../../config/signature.js";
import type { JobResponse } from "../../contracts/job.js";
import { checkOutputs, checkStates, type Expectation } from "../../model/check-outputs.js";
import { ReceivedJob } from "../received-job.js";

/** A plain host's job. It works out what the server would have told it, and checks its own responses. */
export class PlainJob extends ReceivedJob {
  /** Whether it only fills an idle row of a batch of sequences, so that nobody reads its outputs. */
  readonly isFiller: boolean;
  readonly #signature: Signature;
  readonly #expectation: Expectation;

  constructor(message: JobMessage, link: ChannelEnd, signature: Signature) {
    const { request } = message;
    const named = message.outputNames.filter((name) => signature.outputs.has(name));
    const wanted = named.length > 0 ? named : signature.outputNames;
    const outputNames = signature.states.size > 0 ? [...new Set([...wanted, ...signature.states.keys()])] : wanted;
    const batchSize = signature.maxBatchSize > 0 ? (Object.values(request.inputs)[0]?.shape[0] ?? 1) : 1;
    super({ ...message, outputNames, batchSize, reschedulable: signature.iterative }, link, signature.decoupled);
    // Triton lists every output for a request that names none.
    const areNamed = wanted.length < signature.outputNames.length;
    this.isFiller = signature.hasSequences && !request.sequence;
    this.#signature = signature;
    this.#expectation = { outputNames: wanted, batchSize, requires: () => areNamed };
  }

  override send(response: JobResponse): Promise<void> | undefined {
    const signature = this.#signature;
    const { outputs, parameters, error } = response;
    if (error) return super.send({ outputs, parameters, error: asHavingRun(error, signature.model) });
    if (this.isFiller) return super.send({ outputs: {}, parameters });
    const checked = checkOutputs(signature, outputs, this.#expectation);
    return super.send({ outputs: checked, parameters }, checkStates(signature, outputs));
  }

  override finish(error?: InferenceError): void {
    super.finish(this.call.cancellation.reason ?? (error && asHavingRun(error, this.#signature.model)));
  }
}
