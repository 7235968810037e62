import { setImmediate as tick } from "node:timers/promises";
import { Cancellation, InferenceError, type Tensors } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { expect, it } from "vitest";
import { Intake } from "../../src/core/intake.js";
import type { RequestJob } from "../../src/core/request-job.js";

function harness() {
  const events: string[] = [];
  const model = {
    copy: 1,
    config: {},
    signature: {},
    scheduler: { enqueue: (job: RequestJob) => events.push(job.request.id) },
  };
  const job = (id: string, sequence?: object) => {
    const finish = (error: InferenceError) => events.push(`${id} ${error.code}`);
    return {
      model,
      request: { id, sequence },
      call: { cancellation: new Cancellation() },
      times: {},
      finish,
    } as unknown as RequestJob;
  };
  return { events, job, intake: new Intake(undefined) };
}

it("keeps order while inputs are read from a device, even past one that fails", async () => {
  const { events, job, intake } = harness();
  const [slow, failing] = [deferred<Tensors>(), deferred<Tensors>()];
  intake.submit(job("a"), slow.promise);
  intake.submit(job("b"), failing.promise);
  intake.submit(job("c"), {});
  failing.reject(new InferenceError("INTERNAL", "lost"));
  await tick();
  expect(events).toEqual([]);
  slow.resolve({});
  await tick();
  intake.submit(job("d"), {});
  expect(events).toEqual(["a", "b INTERNAL", "c", "d"]);
});

it("lets a delay hold up its own sequence and nothing else", async () => {
  const { events, job, intake } = harness();
  const delay = deferred();
  intake.submit(job("first", { id: 1 }), {}, delay.promise);
  intake.submit(job("delayed"), {}, delay.promise);
  intake.submit(job("second", { id: 1 }), {});
  intake.submit(job("other", { id: "1" }), {});
  intake.submit(job("plain"), {});
  expect(events).toEqual(["other", "plain"]);
  delay.resolve();
  await tick();
  expect(events.slice(2).filter((id) => id !== "delayed")).toEqual(["first", "second"]);
});
