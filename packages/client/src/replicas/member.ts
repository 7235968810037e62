import { unrefTimer } from "@x/protocol/internal";
import { publishReplica } from "../calls/diagnostics.js";
import { backoffMs } from "../calls/timing.js";
import type { Replica } from "../interceptor.js";
import type { Endpoint, Transport } from "../transport.js";

/** Asks a replica whether it can take calls again. */
export type Probe = (member: Member) => Promise<boolean>;

const FIRST_PROBE_MS = 100;
const SLOWEST_PROBE_MS = 2000;

/** A replica, with what the client knows about it. */
export class Member implements Replica {
  readonly address: string;
  readonly transport: Transport;
  /** Absent for a transport that the client was given ready-made. */
  readonly endpoint: Endpoint | undefined;
  /** Attempts in flight. */
  busy = 0;
  /** Attempts that it has taken and that have ended, which shows that it is making progress. */
  ended = 0;
  /** Attempts in a row that failed in a way that may be this replica's fault. */
  strikes = 0;
  /** The kind of each region that was registered here through this client, by name. */
  regions: Map<string, string> | undefined;
  /** The model of the call that got it set aside. */
  failedModel = "";
  #probeTimer: NodeJS.Timeout | undefined;
  #retired = false;
  #closing: Promise<void> | undefined;

  constructor(transport: Transport, endpoint?: Endpoint) {
    this.endpoint = endpoint;
    this.address = transport.address;
    this.transport = transport;
  }

  /** False while it is set aside. */
  get healthy(): boolean {
    return this.#probeTimer === undefined;
  }

  get closed(): boolean {
    return this.#closing !== undefined;
  }

  /** Keeps calls away until `probe` or a call succeeds. A later `round` waits longer before the first probe. */
  setAside(probe: Probe, round = 1): void {
    if (!this.healthy || this.#retired) return;
    publishReplica(this.address, "set-aside");
    this.#scheduleProbe(probe, round);
  }

  restore(): void {
    if (this.healthy) return;
    this.#stopProbing();
    publishReplica(this.address, "restored");
  }

  /** Ends probing for good. */
  retire(): void {
    this.#retired = true;
    this.#stopProbing();
  }

  /** Drops its connections. Never rejects: nothing can be done about a connection that will not close. */
  close(): Promise<void> {
    this.retire();
    return (this.#closing ??= (async () => this.transport.close())().catch(() => undefined));
  }

  #scheduleProbe(probe: Probe, round: number): void {
    const settle = (isWell: boolean): void => {
      if (this.#probeTimer !== timer) return;
      if (isWell) this.restore();
      else this.#scheduleProbe(probe, round + 1);
    };
    const run = (): void => void probe(this).then(settle, () => settle(false));
    const timer = unrefTimer(setTimeout(run, backoffMs(round, FIRST_PROBE_MS, SLOWEST_PROBE_MS)));
    this.#probeTimer = timer;
  }

  #stopProbing(): void {
    clearTimeout(this.#probeTimer);
    this.#probeTimer = undefined;
  }
}
