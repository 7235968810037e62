import type { SpanFacts } from "@x/protocol";
import { processId as ownProcessId } from "../platform/index.js";

/** A finished stretch of a traced call. */
export interface TraceRecord {
  readonly name: string;
  readonly traceId: string;
  readonly startMs: number;
  readonly endMs: number;
  readonly processId: number;
  readonly facts: SpanFacts | undefined;
}

/** One event in Chrome's trace format: a stretch of time (`X`), or the name of a process (`M`). */
export interface TraceEvent {
  readonly name: string;
  readonly cat: string;
  readonly ph: "X" | "M";
  /** Microseconds on the machine's monotonic clock. */
  readonly ts: number;
  readonly dur?: number;
  readonly pid: number;
  /** A row in the trace viewer, not a real thread. Concurrent calls get separate rows. */
  readonly tid: number;
  readonly args: SpanFacts;
}

/** The stretches that are open on one lane, outermost first. */
type Lane = { readonly traceId: string; readonly end: number }[];

/** Lays records out in lanes. Viewers drop a stretch that overlaps its neighbour without lying inside it. */
export function toTraceEvents(records: readonly TraceRecord[]): TraceEvent[] {
  const stretches = records
    .map((record) => ({ record, start: Math.round(record.startMs * 1000), end: Math.round(record.endMs * 1000) }))
    .reverse()
    .sort((a, b) => a.start - b.start || b.end - a.end);
  const processes = new Map<number, Lane[]>();
  const events: TraceEvent[] = [];
  for (const { record, start, end } of stretches) {
    const { name, traceId, processId: pid, facts } = record;
    if (!processes.has(pid)) processes.set(pid, []);
    const tid = placeInLane(processes.get(pid)!, traceId, start, end) + 1;
    events.push({ name, cat: "xinfer", ph: "X", ts: start, dur: end - start, pid, tid, args: { ...facts, traceId } });
  }
  for (const pid of processes.keys()) {
    const args = { name: pid === ownProcessId ? "xinfer" : "xinfer model process" };
    events.push({ name: "process_name", cat: "__metadata", ph: "M", ts: events[0]!.ts, pid, tid: 0, args });
  }
  return events;
}

/** The lane of a stretch: inside one of its own trace if it fits there, or else the first that is free. */
function placeInLane(lanes: Lane[], traceId: string, start: number, end: number): number {
  for (const lane of lanes) while (lane.length > 0 && lane.at(-1)!.end <= start) lane.pop();
  let index = lanes.findIndex((lane) => lane.at(-1)?.traceId === traceId && lane.at(-1)!.end >= end);
  if (index < 0) index = lanes.findIndex((lane) => lane.length === 0);
  if (index < 0) index = lanes.push([]) - 1;
  lanes[index]!.push({ traceId, end });
  return index;
}
