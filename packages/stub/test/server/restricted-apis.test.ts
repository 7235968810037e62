import { type ApiRestriction, defineModel, serve } from "@x/stub";
import { expect, it } from "vitest";
import { connect, echo, failure, inputs, outputs, start, x } from "./support.js";

const admin: ApiRestriction = { apis: ["model-repository", "logging"], key: "Admin-Key", value: "top secret" };

it.each([
  ["http", "admin-key", "PERMISSION_DENIED"],
  ["grpc", "triton-grpc-protocol-admin-key", "UNAVAILABLE"],
] as const)(
  "a restricted call over %s needs the exact secret, and does not run without it",
  async (transport, name, code) => {
    const server = await start({
      models: { echo },
      modelControlMode: "explicit",
      httpRestrictedApis: [admin],
      grpcRestrictedProtocols: [admin],
    });
    const client = connect(server, transport);
    for (const value of [undefined, "top", "top secret!", "TOP SECRET"]) {
      const error = await failure(client.unloadModel("echo", { headers: value ? { [name]: value } : {} }));
      expect(error).toMatchObject({ code, details: expect.stringContaining("is restricted, expecting header") });
    }
    expect((await client.infer("echo", x(1))).outputs["Y"]!.data[0]).toBe(1);
    await client.unloadModel("echo", { headers: { [name]: admin.value } });
    expect(await client.isModelReady("echo")).toBe(false);
  },
);

it("restricts each transport on its own, and not the server's own client or its models", async () => {
  const outer = defineModel({
    inputs,
    outputs,
    execute: async (request, { client }) => ({ Y: (await client.infer("echo", request.inputs)).outputs["Y"]! }),
  });
  const server = await start({ models: { echo, outer }, httpRestrictedApis: [{ ...admin, apis: ["inference"] }] });
  await expect(connect(server, "http").infer("outer", x(1))).rejects.toThrow("restricted");
  for (const transport of ["grpc", "memory"] as const)
    expect((await connect(server, transport).infer("outer", x(4))).outputs["Y"]!.data[0]).toBe(4);
});

it.each([
  [admin, "must be a list of { apis, key, value }"],
  [[{ ...admin, apis: [] }], "each with at least one API"],
  [[{ ...admin, apis: ["model_repository"] }], "did you mean 'model-repository'?"],
  [[admin, admin], "can not be specified in multiple config groups"],
  [[{ ...admin, key: "a b" }], "is a header's name"],
  [[{ ...admin, value: "" }], "must be printable ASCII"],
  [[{ ...admin, value: "top secret\n" }], "must be printable ASCII"],
])("refuses the restriction %j without quoting its secret", async (restrictions, phrase) => {
  const { message } = await failure(serve({ httpRestrictedApis: restrictions as never }));
  expect(message).toContain(phrase);
  expect(message).not.toContain("top secret");
});
