"""The official client under load. Arguments: the transport, the address, and any of: aio, shm.

With shm the input is written once, through a numpy view, which is cheaper than the copy that the client documents.
"""

import asyncio
import importlib
import inspect
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tritonclient.utils.shared_memory as shm
from commands import answer_commands
from values import Floats, check_reply, make_input

transport, address, *modes = sys.argv[1:]
api = importlib.import_module(f"tritonclient.{transport}{'.aio' if 'aio' in modes else ''}")
loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)
threads = ThreadPoolExecutor(16)
per_thread = threading.local()


async def connect() -> object:
    return api.InferenceServerClient(address)


def wait(result: object) -> object:
    return loop.run_until_complete(result) if inspect.isawaitable(result) else result


shared_client = wait(connect())


def client_of_thread() -> object:
    """The blocking HTTP client is not thread-safe, so each thread has its own."""
    if transport == "grpc":
        return shared_client
    if not hasattr(per_thread, "client"):
        per_thread.client = api.InferenceServerClient(address)
    return per_thread.client


class NetworkLane:
    def __init__(self, data: Floats, index: int) -> None:
        self.data = data

    def arguments(self) -> dict[str, object]:
        tensor = api.InferInput("INPUT0", [self.data.size], "FP32")
        tensor.set_data_from_numpy(self.data)
        return {"inputs": [tensor]}

    def check(self, result: object) -> None:
        check_reply(result.as_numpy("OUTPUT0"), self.data.size)

    def close(self) -> None:
        """There is nothing to free."""


class SharedMemoryLane:
    def __init__(self, data: Floats, index: int) -> None:
        self.data = data
        self.name = f"bench_{os.getpid()}_{index}"
        self.region = shm.create_shared_memory_region(self.name, f"/{self.name}", 2 * data.nbytes)
        wait(shared_client.register_system_shared_memory(self.name, f"/{self.name}", 2 * data.nbytes))
        shm.get_contents_as_numpy(self.region, np.float32, [data.size])[:] = data
        tensor = api.InferInput("INPUT0", [data.size], "FP32")
        tensor.set_shared_memory(self.name, data.nbytes)
        output = api.InferRequestedOutput("OUTPUT0")
        output.set_shared_memory(self.name, data.nbytes, offset=data.nbytes)
        self.prepared = {"inputs": [tensor], "outputs": [output]}

    def arguments(self) -> dict[str, object]:
        return self.prepared

    def check(self, result: object) -> None:
        output = result.get_output("OUTPUT0")
        shape = output["shape"] if transport == "http" else output.shape
        data = shm.get_contents_as_numpy(self.region, np.float32, shape, offset=self.data.nbytes)
        check_reply(data, self.data.size, clear=True)

    def close(self) -> None:
        wait(shared_client.unregister_system_shared_memory(self.name))
        shm.destroy_shared_memory_region(self.region)


Lane = NetworkLane | SharedMemoryLane
lanes: list[Lane] = []


def release() -> None:
    while lanes:
        lanes.pop().close()


def run_blocking(lane: Lane, model: str, goes_on: Callable[[], bool]) -> None:
    client = client_of_thread()
    while True:
        lane.check(client.infer(model, **lane.arguments()))
        if not goes_on():
            return


async def run_async(lane: Lane, model: str, goes_on: Callable[[], bool]) -> None:
    while True:
        lane.check(await shared_client.infer(model, **lane.arguments()))
        if not goes_on():
            return


def load(model: str, elements: int, concurrency: int, durationMs: float, minRequests: int = 0) -> dict[str, float]:
    if len(lanes) != concurrency or lanes[0].data.size != elements:
        release()
        data = make_input(elements)
        kind = SharedMemoryLane if "shm" in modes else NetworkLane
        lanes.extend(kind(data, index) for index in range(concurrency))
    requests = 0

    def goes_on() -> bool:
        nonlocal requests
        requests += 1
        return time.perf_counter() - start < durationMs / 1000 or requests < minRequests

    cpu, start = time.process_time(), time.perf_counter()
    if "aio" in modes:
        wait(asyncio.gather(*(run_async(lane, model, goes_on) for lane in lanes)))
    elif concurrency == 1:
        run_blocking(lanes[0], model, goes_on)
    else:
        list(threads.map(lambda lane: run_blocking(lane, model, goes_on), lanes))
    cpu_ms, wall_ms = 1000 * (time.process_time() - cpu), 1000 * (time.perf_counter() - start)
    return {"requests": requests, "cpuMs": cpu_ms, "wallMs": wall_ms}


answer_commands({"load": load, "release": release})
release()
# The clients' finalizers would run on the wrong threads, and complain.
os._exit(0)
