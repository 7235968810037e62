import { type SharedMemoryOwner, Tensor } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import type { Server } from "@x/stub";
import { describe, expect, test, vi } from "vitest";
import { collect, echo, failureOf, failWith, fakeReplicas, hang, INPUTS, times } from "./support/fakes.js";
import { accumulator, doubler, EVENTUALLY, row, startServer, WIRES } from "./support/servers.js";

const THREE = ["a", "b", "c"];

test("calls go to the least busy replica", async () => {
  const { client, replicas } = fakeReplicas(THREE);
  replicas[0]!.answer = hang;
  const stuck = failureOf(client.replicas[0]!.infer("m", INPUTS));
  for (let call = 0; call < 10; call++) await client.infer("m", INPUTS);
  expect(replicas.map((replica) => replica.count())).toEqual([1, 5, 5]);
  await client.close({ timeoutMs: 0 });
  expect((await stuck).code).toBe("CANCELLED");
});

test("a failing replica is set aside, probed with the client's headers, and taken back", async () => {
  const { client, replicas } = fakeReplicas(THREE, { headers: { token: "t" } });
  const sick = replicas[0]!;
  sick.answer = failWith("not-run");
  for (let call = 0; call < 30; call++) await client.infer("m", INPUTS);
  expect(sick.count()).toBe(1);
  sick.answer = echo;
  await vi.waitFor(async () => {
    await client.infer("m", INPUTS);
    expect(sick.count()).toBeGreaterThan(1);
  }, EVENTUALLY);
  expect(sick.seen[1]).toMatchObject({ operation: "serverReady", call: { headers: { token: "t" } } });
  await client.close();
});

test.each([
  ["hangs", hang],
  ["fails every call", failWith("answered", "INTERNAL")],
])("a replica that %s is set aside after three calls", async (_, answer) => {
  const { client, replicas } = fakeReplicas(THREE);
  replicas[0]!.answer = answer;
  for (let call = 0; call < 30; call++) await client.infer("m", INPUTS, { timeoutMs: 1 }).catch(String);
  expect(replicas[0]!.count()).toBe(3);
  await client.close();
});

test("once waitUntilReady has seen a model, calls pass over replicas that are still loading it", async () => {
  const { client, replicas } = fakeReplicas(THREE);
  for (const replica of replicas.slice(1)) {
    replica.answer = failWith("answered", "NOT_FOUND", "Request for unknown model: 'm' is not found");
  }
  await client.waitUntilReady("m");
  await Promise.all(times(6, () => client.infer("m", INPUTS)));
  expect(replicas[0]!.count()).toBe(6);
  await client.close();
});

test("DNS: failing replicas bring the next lookup forward", async () => {
  let answer = ["127.0.0.2"];
  const { client, replicas } = fakeReplicas(["name"], { dns: { resolver: () => answer, refreshMs: 600_000 } });
  await client.infer("m", INPUTS);
  replicas[0]!.answer = failWith("not-run");
  answer = ["127.0.0.3"];
  await vi.waitFor(() => client.infer("m", INPUTS), EVENTUALLY);
  expect(replicas[1]!.count()).toBe(1);
  await client.close();
});

test("a stream moves to another replica only until it has begun", async () => {
  const { client, replicas } = fakeReplicas(THREE);
  let opened = 0;
  for (const replica of replicas) {
    replica.stream = async function* (seen) {
      if (++opened > 1) yield echo(seen) as never;
      await failWith("not-run")();
    };
  }
  await expect(collect(client.inferStream("m", INPUTS))).rejects.toThrow("UNAVAILABLE");
  expect(replicas.map((replica) => replica.count("inferStream")).sort((a, b) => a - b)).toEqual([0, 1, 1]);
  await client.close();
});

test("admin writes go to all replicas, and a partial failure names the replica", async () => {
  const { client, replicas } = fakeReplicas(THREE);
  replicas[1]!.answer = failWith("answered", "INTERNAL", "no disk");
  await expect(client.loadModel("m")).rejects.toThrow(
    "INTERNAL: loadModel failed on 1 of 3 replicas, and took effect on the others. b:8001: no disk",
  );
  expect(replicas.map((replica) => replica.count("loadModel"))).toEqual([1, 1, 1]);
});

test("a region is used only with a replica that has it", async () => {
  const { client, replicas } = fakeReplicas(THREE);
  const send = (region: string, owner?: object): Promise<unknown> => {
    const range = { region, offset: 0, byteSize: 4, owner: owner as SharedMemoryOwner };
    return client.infer("m", { X: Tensor.reference("INT32", [1], range) });
  };
  const ownerAt = (at: string): object => ({
    isRegisteredAt: (address: string) => address === at,
    borrow: () => () => {},
  });
  await client.replicas[2]!.registerSystemSharedMemory("by-hand", "/k", 4);
  await Promise.all([...times(4, () => send("by-hand")), ...times(5, () => send("owned", ownerAt("b:8001")))]);
  expect(replicas.map((replica) => replica.count())).toEqual([0, 5, 4]);
  await expect(send("owned", ownerAt("z:1"))).rejects.toThrow(/'owned' is not registered with a:8001, b:8001, c:8001/);
});

test("closing a replica's client leaves the others, and closing the whole closes all", async () => {
  const { client, replicas } = fakeReplicas(THREE);
  const [first, second] = client.replicas;
  await first!.close();
  await expect(first!.isServerLive()).rejects.toThrow(/closed/);
  expect([await second!.isServerLive(), replicas[0]!.closes]).toEqual([true, 0]);
  await client.close();
  await expect(second!.isServerLive()).rejects.toThrow(/closed/);
  expect(replicas.map(({ closes }) => closes)).toEqual([1, 1, 1]);
});

test("DNS: a failed lookup keeps the last answer, and a sequence stays on a replica that has left", async () => {
  let answer: string[] = [];
  const { client, replicas } = fakeReplicas(["name"], { dns: { resolver: () => answer }, retry: false });
  await expect(client.infer("m", INPUTS)).rejects.toThrow("UNAVAILABLE: cannot resolve 'name'");
  answer = ["127.0.0.2"];
  const sequence = client.sequence("m");
  await sequence.infer(INPUTS);
  answer = [];
  expect((await client.resolveReplicas()).map(({ address }) => address)).toEqual(["127.0.0.2:8001"]);
  answer = ["127.0.0.3"];
  await client.resolveReplicas();
  await Promise.all([sequence.infer(INPUTS), client.infer("m", INPUTS)]);
  await client.close();
  expect(replicas.map((replica) => [replica.count(), replica.closes])).toEqual([
    [2, 1],
    [1, 1],
  ]);
});

describe.each(WIRES)("$name", (wire) => {
  const start = (options = {}): Promise<Server> =>
    startServer({ models: { double: doubler(), sum: accumulator() }, ...options });
  const served = (servers: Server[], model: string): number[] =>
    servers.map(({ requests }) => requests.filter((request) => request.model === model).length);

  test("a name with 3 addresses shares 300 calls evenly, and a sequence stays on one", async () => {
    const servers = await Promise.all(times(3, () => start()));
    const client = wire.connect("localhost", { dns: { resolver: () => servers.map((each) => wire.address(each)) } });
    await Promise.all(times(150, (n) => client.infer("double", row(n))));
    for (let call = 0; call < 150; call++) await client.infer("double", row(call));
    for (const count of served(servers, "double")) expect(Math.abs(count - 100)).toBeLessThanOrEqual(20);
    for (let step = 0; step < 10; step++)
      await client.infer("sum", row(1), { sequence: { id: "s", start: step === 0 } });
    expect(served(servers, "sum").sort((a, b) => a - b)).toEqual([0, 0, 10]);
  });

  test("the system's resolver turns a name into replicas", async () => {
    const address = wire.address(await startServer({}));
    const client = wire.connect(`dns:///localhost:${address.split(":")[1]}`);
    expect([await client.isServerLive(), client.replicas.map((each) => each.address)]).toEqual([true, [address]]);
  });

  test("a fourth address gets calls after one refresh", async () => {
    const servers = await Promise.all(times(4, () => start()));
    let known = 3;
    const refreshed = deferred();
    const resolver = (): string[] => {
      if (known === 4) setImmediate(refreshed.resolve);
      return servers.slice(0, known).map((each) => wire.address(each));
    };
    const client = wire.connect("localhost", { dns: { resolver, refreshMs: 20 } });
    await client.infer("double", row(1));
    known = 4;
    await refreshed.promise;
    await Promise.all(times(8, (n) => client.infer("double", row(n))));
    expect(served(servers, "double")[3]).toBe(2);
  });

  test("a replica that has lost a working model fails no call, and a misspelled model fails at once", async () => {
    const servers = await Promise.all(times(3, () => start({ modelControlMode: "explicit" })));
    let attempts = 0;
    const client = wire.connect(
      servers.map((each) => wire.address(each)),
      {
        interceptors: [
          { unary: (attempt, next) => ((attempts += Number(attempt.operation === "infer")), next(attempt)) },
        ],
      },
    );
    await client.infer("double", row(1));
    await client.replicas[0]!.unloadModel("double");
    await client.replicas[1]!.unloadModel("double");
    const responses = await Promise.all(times(100, (n) => client.infer("double", row(n))));
    expect(responses.map(({ outputs }) => outputs["Y"]!.data[0])).toEqual(times(100, (n) => 2 * n));

    attempts = 0;
    expect([(await failureOf(client.infer("duoble", row(1)))).code, attempts]).toEqual(["NOT_FOUND", 1]);
    await client.replicas[2]!.unloadModel("double");
    expect((await failureOf(client.infer("double", row(1)))).message).toMatch(/unknown model/);
  });

  test("a rolling restart of three replicas under load loses no call", async () => {
    const servers = await Promise.all(times(3, () => start()));
    const client = wire.connect(servers.map((each) => wire.address(each)));
    const lost: unknown[] = [];
    let restarting = true;
    const load = async (): Promise<void> => {
      for (let n = 0; restarting && n < 1e6; n++) {
        const result = await client.infer("double", row(n)).then(({ outputs }) => outputs["Y"]!.data[0], String);
        if (result !== 2 * n) lost.push(result);
      }
    };
    const isServing = (server: Server): Promise<void> =>
      vi.waitFor(() => expect(server.requests.length).toBeGreaterThan(20), EVENTUALLY);
    const loads = times(16, load);
    try {
      for (const old of servers) {
        await isServing(old);
        const [httpPort, grpcPort] = [old.httpAddress, old.grpcAddress].map((address) => Number(address.split(":")[1]));
        await old.shutdown({ timeoutMs: 30_000 });
        await isServing(await start({ httpPort, grpcPort }));
      }
    } finally {
      restarting = false;
      await Promise.all(loads);
    }
    expect(lost).toEqual([]);
  });
});
