import { InferenceError } from "@x/protocol";
import { clockMs, invalidArgument, unrefTimer } from "@x/protocol/internal";
import { publishReplica } from "../calls/diagnostics.js";
import { startTimer } from "../calls/timing.js";
import { wrongValue } from "../options/check.js";
import type { ClientSettings } from "../options/client.js";
import type { ClientOptions, ClientTarget } from "../options/types.js";
import type { Endpoint, Transport } from "../transport.js";
import { parseAddress } from "./address.js";
import { Discovery } from "./discovery.js";
import { Member } from "./member.js";

interface Source {
  readonly discovery: Discovery;
  readonly fixed: readonly Endpoint[];
  readonly connect: (endpoint: Endpoint) => Transport;
}

/** How long a replica that has left DNS is kept after its last call, for the sequences that are still on it. */
const LINGER_MS = 60_000;
const EARLIEST_REFRESH_MS = 1000;

/** The servers that a client has now. */
export class ReplicaSet {
  /** The addresses as they were given, in their plain form. */
  readonly address: string;
  /** Whether there is, or may come to be, a choice of replicas. */
  readonly isPlural: boolean;
  /** Replaced, never changed. Empty until a name has been resolved. */
  members: readonly Member[] = [];
  readonly #source: Source | undefined;
  readonly #copy: ((only: Endpoint | undefined) => ReplicaSet) | undefined;
  /** Replicas that have left DNS, each with the last time that it was seen at work. */
  readonly #departed = new Map<Member, number>();
  #refreshing: Promise<InferenceError | undefined> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #lookedUpMs = 0;
  #stopped = false;

  constructor(target: Transport | ClientTarget, settings: ClientSettings, dns: ClientOptions["dns"]) {
    if (!("connector" in target)) {
      this.members = [new Member(target)];
      this.address = target.address;
      this.isPlural = false;
      return;
    }
    const { connector, addresses } = target;
    const { limits, tls } = settings;
    const list: readonly (string | URL)[] = Array.isArray(addresses) ? addresses : [addresses];
    if (list.length === 0) throw invalidArgument("a client needs at least one address, but the list is empty");
    if (dns !== undefined && typeof dns !== "boolean" && typeof dns !== "object") {
      throw wrongValue("dns", "true or { resolver, refreshMs }", dns);
    }
    const parsed = list.map((address) => parseAddress(address, connector, tls === undefined ? tls : tls !== false));
    const connect = (endpoint: Endpoint): Transport => connector.connect(endpoint, { limits, tls: tls || {} });
    this.#copy = (only) => {
      if (!only) return new ReplicaSet(target, settings, dns);
      const fixedTo = { ...connector, connect: () => connect(only) };
      return new ReplicaSet({ connector: fixedTo, addresses: only.address }, settings, false);
    };
    const names = parsed.filter(({ discover }) => discover || dns).map(({ endpoint }) => endpoint);
    const fixed = parsed.map(({ endpoint }) => endpoint).filter((endpoint) => !names.includes(endpoint));
    this.address = parsed.map(({ endpoint }) => endpoint.address).join(",");
    if (names.length > 0) {
      this.#source = { discovery: new Discovery(names, typeof dns === "object" ? dns : {}), fixed, connect };
    } else {
      this.members = distinct(fixed).map((endpoint) => new Member(connect(endpoint), endpoint));
    }
    this.isPlural = this.members.length !== 1;
  }

  /** Every replica that still has its connections. */
  get open(): Member[] {
    return [...this.members, ...this.#departed.keys()];
  }

  /** The same servers, or one of them, with new connections. */
  copy(only: Member | undefined): ReplicaSet {
    if (this.#copy) return this.#copy(only?.endpoint);
    throw new InferenceError(
      "FAILED_PRECONDITION",
      "this client was made from a transport, so it cannot connect again",
    );
  }

  /** Looks the names up now. Fails only when that leaves no replica at all. */
  async refresh(): Promise<void> {
    if (!this.#source || this.#stopped) return;
    const failure = await (this.#refreshing ??= this.#lookUp(this.#source));
    if (failure && this.members.length === 0) throw failure;
  }

  /** Looks the names up ahead of time, since a replica that fails may have been replaced. */
  refreshEarly(): void {
    if (clockMs() - this.#lookedUpMs >= EARLIEST_REFRESH_MS) this.refresh().catch(() => undefined);
  }

  /** Notes that a sequence has used a replica, which keeps one that has left DNS. */
  touch(member: Member): void {
    if (this.#departed.has(member)) this.#departed.set(member, clockMs());
  }

  /** Ends lookups and probes. */
  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
    for (const member of this.members) member.retire();
  }

  async #lookUp({ discovery, fixed, connect }: Source): Promise<InferenceError | undefined> {
    clearTimeout(this.#timer);
    this.#lookedUpMs = clockMs();
    try {
      const { endpoints, failure } = await discovery.lookUp();
      if (!this.#stopped) this.#replace(distinct([...fixed, ...endpoints]), connect);
      return failure;
    } finally {
      this.#refreshing = undefined;
      if (!this.#stopped) this.#timer = refreshLater(new WeakRef(this), discovery.refreshMs);
    }
  }

  #replace(endpoints: readonly Endpoint[], connect: Source["connect"]): void {
    const before = new Map(this.members.map((member) => [member.address, member]));
    const now = clockMs();
    this.members = endpoints.map((endpoint) => {
      const kept = before.get(endpoint.address);
      if (before.delete(endpoint.address)) return kept!;
      const returned = [...this.#departed.keys()].find(({ address }) => address === endpoint.address);
      if (returned) this.#departed.delete(returned);
      publishReplica(endpoint.address, "added");
      return returned ?? new Member(connect(endpoint), endpoint);
    });
    for (const member of before.values()) {
      this.#departed.set(member, now);
      publishReplica(member.address, "removed");
    }
    for (const [member, lastUsedMs] of this.#departed) {
      if (member.busy > 0) this.#departed.set(member, now);
      else if (now - lastUsedMs > LINGER_MS) {
        this.#departed.delete(member);
        void member.close();
      }
    }
  }
}

/** The timer holds neither the process nor a client that was dropped without being closed. */
function refreshLater(set: WeakRef<ReplicaSet>, delayMs: number): NodeJS.Timeout | undefined {
  const refresh = (): void => {
    // The next call that finds no replica reports the failure.
    set
      .deref()
      ?.refresh()
      .catch(() => undefined);
  };
  return unrefTimer(startTimer(refresh, delayMs));
}

function distinct(endpoints: readonly Endpoint[]): Endpoint[] {
  return [...new Map(endpoints.map((endpoint) => [endpoint.address, endpoint])).values()];
}
