// Only another process can open a CUDA handle, so the server and the client each get one, on the stand-in driver.
import { expect, test } from "vitest";
import { errorLike } from "./support/objects.js";
import { runScript, startScript } from "./support/processes.js";
import { useStandInDriver } from "./support/stand-in.js";

const newMachine = useStandInDriver();

const SERVER = `
  import { serve } from "@x/stub";
  const pair = (prefix) => ({ [prefix + "N"]: { datatype: "FP32", dims: [-1] }, [prefix + "S"]: { datatype: "BYTES", dims: [-1] } });
  const echo = { inputs: pair("IN_"), outputs: pair("OUT_"), execute: ({ inputs }) => ({ OUT_N: inputs.IN_N.clone(), OUT_S: inputs.IN_S.clone() }) };
  const server = await serve({ models: { echo }, allowClientShm: true });
  say({ http: server.httpAddress, grpc: server.grpcAddress });
  await told();
  await server.close();`;

test("CUDA regions carry inputs and outputs over both transports, and both sides let go", async () => {
  const machine = newMachine();
  const server = startScript(SERVER, machine);
  const addresses = await server.next<{ http: string; grpc: string }>();
  const results = await runScript(
    `import { GrpcClient } from "@x/grpc";
    import { HttpClient, tensor } from "@x/http";
    import { CudaRegion } from "@x/shm";
    const results = [];
    for (const client of [new HttpClient("${addresses.http}"), new GrpcClient("${addresses.grpc}")]) {
      const region = CudaRegion.create({ byteSize: 256, deviceId: 1, name: "gpu" });
      await region.register(client);
      const inputs = { IN_N: await region.write(tensor(Float32Array.of(1.5, -2))), IN_S: await region.write(tensor(["é", ""]), 9) };
      const into = (room) => ({ OUT_N: { into: region.slice(64, room) }, OUT_S: { into: region.slice(128) } });
      const { outputs } = await client.infer("echo", inputs, { outputs: into(64) });
      const result = {
        status: await client.getCudaSharedMemoryStatus(),
        outputs: [(await outputs.OUT_N.read()).toArray(), (await outputs.OUT_S.read()).strings()],
        data: await failure(() => outputs.OUT_N.data),
        tooSmall: await failure(() => client.infer("echo", inputs, { outputs: into(7) })),
        tooLarge: await failure(() => client.registerCudaSharedMemory("more", { rawHandle: region.rawHandle, deviceId: 1, byteSize: 257 })),
        unknown: await failure(() => client.registerCudaSharedMemory("other", { rawHandle: new Uint8Array(64), deviceId: 0, byteSize: 1 })),
      };
      await region.close();
      results.push({ ...result, afterClose: await client.getCudaSharedMemoryStatus() });
      await client.close();
    }
    say(results);`,
    machine,
  );
  const expected = {
    status: [{ name: "gpu", deviceId: 1, byteSize: 256 }],
    outputs: [
      [1.5, -2],
      ["é", ""],
    ],
    data: errorLike("FAILED_PRECONDITION", /await tensor\.read\(\)/),
    tooSmall: errorLike("INTERNAL", /\(7 bytes\) should be at least 8 bytes/),
    tooLarge: errorLike("INVALID_ARGUMENT", /257 bytes pass the end of its allocation, which has 256/),
    unknown: errorLike("INVALID_ARGUMENT", /CUDA_ERROR_INVALID_HANDLE/),
    afterClose: [],
  };
  expect(results).toEqual([expected, expected]);
  expect(machine.outstanding()).toEqual({ allocations: 0, contexts: 0, imports: 0 });

  // Freeing memory that another process has open is undefined, so a region that cannot be unregistered keeps it.
  const careless = startScript(
    `import { HttpClient } from "@x/http";
    import { CudaRegion } from "@x/shm";
    let isCutOff = false;
    const unary = (attempt, next) => (isCutOff ? Promise.reject(new Error("cut off")) : next(attempt));
    const client = new HttpClient("${addresses.http}", { interceptors: [{ unary }] });
    await CudaRegion.create({ byteSize: 4 }).register(client); // dropped without being closed
    const region = CudaRegion.create({ byteSize: 8 });
    await region.register(client);
    isCutOff = true;
    await region.close();
    for (let round = 0; round < 3; round++) await new Promise(setImmediate).then(gc);
    say("closed");
    await told();`,
    machine,
  );
  await careless.next();
  expect(machine.outstanding()).toMatchObject({ allocations: 2, imports: 2 });
  for (const { process } of [server, careless]) process.stdin!.end();
  expect((await careless.exited).stderr).toMatch(/keeps its 8 bytes.*while its servers can be reached/);
  await server.exited;
  expect(machine.outstanding()).toEqual({ allocations: 0, contexts: 0, imports: 0 });
});

test("a CUDA region stays allocated when the link to its server is down, since the server may be alive", async () => {
  const machine = newMachine();
  const server = startScript(SERVER, machine);
  const { http } = await server.next<{ http: string }>();
  const client = startScript(
    `import { once } from "node:events";
    import { connect, createServer } from "node:net";
    import { HttpClient } from "@x/http";
    import { CudaRegion } from "@x/shm";
    const sockets = [];
    const link = createServer((near) => {
      const far = connect(${http.split(":")[1]}, "127.0.0.1");
      sockets.push(near, far);
      near.pipe(far).pipe(near);
    });
    await once(link.listen(0, "127.0.0.1"), "listening");
    const region = CudaRegion.create({ byteSize: 8 });
    await region.register(new HttpClient("127.0.0.1:" + link.address().port));
    link.close();
    for (const socket of sockets) socket.destroy();
    await region.close();
    say("closed");
    await told();`,
    machine,
  );
  await client.next();
  expect(machine.outstanding()).toMatchObject({ allocations: 1, imports: 1 });
  for (const { process } of [server, client]) process.stdin!.end();
  expect((await client.exited).stderr).toMatch(/keeps its 8 bytes/);
});
