import { expect, test, vi } from "vitest";
import { freeBuffer } from "../src/platform/index.js";
import { expectGarbage } from "../src/tensor/heap-reserve.js";

vi.mock("../src/platform/index.js", () => ({ freeBuffer: vi.fn() }));

const MB = 1024 * 1024;

test("the allocator's reserve is raised once, after 32 MiB of buffers of a size that it can hold", () => {
  const freed = () => vi.mocked(freeBuffer!).mock.calls.map(([buffer]) => Math.ceil(buffer.byteLength / MB));
  for (let count = 0; count < 10_000; count++) expectGarbage(16 * 1024);
  expectGarbage(256 * MB);
  expectGarbage(16 * MB);
  expect(freed()).toEqual([]);

  for (let count = 0; count < 10; count++) expectGarbage(16 * MB);
  expect(freed()).toEqual([32]);
});
