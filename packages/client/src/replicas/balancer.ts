import { InferenceError, type InferRequest, type SequenceStep, type SharedMemoryRange } from "@x/protocol";
import { quote } from "@x/protocol/internal";
import type { Member } from "./member.js";
import type { ReplicaSet } from "./replica-set.js";

/** What limits the replicas that a call may go to. */
export interface Affinity {
  readonly model: string;
  readonly sequence: SequenceStep | undefined;
  readonly ranges: readonly SharedMemoryRange[] | undefined;
}

const MOST_SEQUENCES = 100_000;
const MOST_MODELS = 10_000;

/** Chooses among several replicas, and remembers where sequences are and which models have worked. */
export class Balancer {
  readonly #set: ReplicaSet;
  /** Least recently used first. */
  readonly #sequences = new Map<string, Member>();
  readonly #workingModels = new Set<string>();
  #turn = Math.floor(Math.random() * 1024);

  constructor(set: ReplicaSet) {
    this.#set = set;
  }

  /** The replicas that can serve a call: one for a sequence under way, and only those that have its regions. */
  candidates({ model, sequence, ranges }: Affinity, pinned: Member | undefined): readonly Member[] {
    let members = pinned ? [pinned] : this.#set.members;
    if (sequence && !sequence.start) {
      const home = this.#sequences.get(sequenceKey(model, sequence));
      if (home?.closed) throw refusal(`sequence ${sequence.id} was on ${home.address}, which is gone; start a new one`);
      if (home && pinned && home !== pinned) {
        throw refusal(`sequence ${sequence.id} is on ${home.address}, but this call goes to ${pinned.address}`);
      }
      members = [home ?? pinned ?? byHash(members, sequence)];
    }
    for (const range of ranges ?? []) {
      const has = (member: Member): boolean =>
        member.regions?.has(range.region) === true || range.owner?.isRegisteredAt(member.address) === true;
      // A region that another program registered could be anywhere, so the server decides.
      if (!range.owner && !this.#set.members.some(has)) continue;
      const lacking = members;
      members = members.filter(has);
      if (members.length > 0) continue;
      const addresses = lacking.map(({ address }) => address).join(", ");
      throw refusal(`shared memory region ${quote(range.region)} is not registered with ${addresses}; register it`);
    }
    return members;
  }

  /** The best candidate: not yet tried by this call, then not set aside, then least busy. Equals take turns. */
  choose(candidates: readonly Member[], { model, sequence }: Affinity, tried: readonly Member[] | undefined): Member {
    const rank = (member: Member): number => (tried?.includes(member) ? 2 : 0) + (member.healthy ? 0 : 1);
    let best: Member[] = [];
    let bestCost = Infinity;
    for (const member of candidates) {
      const cost = rank(member) * 1e9 + (sequence ? 0 : member.busy);
      if (cost < bestCost) [best, bestCost] = [[member], cost];
      else if (cost === bestCost) best.push(member);
    }
    if (!sequence) return best[this.#turn++ % best.length]!;
    const home = byHash(best, sequence);
    const key = sequenceKey(model, sequence);
    this.#sequences.delete(key);
    this.#sequences.set(key, home);
    if (this.#sequences.size > MOST_SEQUENCES) this.#sequences.delete(this.#sequences.keys().next().value!);
    this.#set.touch(home);
    return home;
  }

  /** Notes that a request was served. */
  served(request: Pick<InferRequest, "model" | "version" | "sequence">): void {
    if (request.sequence?.end) this.#sequences.delete(sequenceKey(request.model, request.sequence));
    if (this.#workingModels.size < MOST_MODELS) this.#workingModels.add(modelKey(request));
  }

  /** Whether some replica has served this model. If so, one that calls it unknown is starting or stopping. */
  hasServed(request: Pick<InferRequest, "model" | "version">): boolean {
    return this.#workingModels.has(modelKey(request));
  }

  /** Notes that no replica has this model any more. */
  forget(request: Pick<InferRequest, "model" | "version">): void {
    this.#workingModels.delete(modelKey(request));
  }
}

function modelKey({ model, version }: Pick<InferRequest, "model" | "version">): string {
  return version ? `${model}/${version}` : model;
}

function sequenceKey(model: string, { id }: SequenceStep): string {
  return `${model}/${typeof id === "string" ? "s" : "n"}${id}`;
}

/** Rendezvous hashing, so that clients with the same replicas agree on a sequence that they did not start. */
function byHash(members: readonly Member[], { id }: SequenceStep): Member {
  if (members.length === 1) return members[0]!;
  const scores = members.map(({ address }) => hash(`${id}@${address}`));
  return members[scores.indexOf(Math.max(...scores))]!;
}

function hash(text: string): number {
  let state = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) {
    state = Math.imul(state ^ text.charCodeAt(index), 0x9e3779b1);
    state ^= state >>> 15;
  }
  return Math.imul(state, 0x85ebca6b) >>> 0;
}

function refusal(details: string): InferenceError {
  return new InferenceError("FAILED_PRECONDITION", details, { delivery: "not-run" });
}
