// A backend that stands in for a GPU step of a pipeline. It passes its input to the model "echo" in GPU memory, split
// over two buffers, has the output written to GPU memory too, and answers with that.
#include <dlfcn.h>

#include <cstring>
#include <future>

#include "triton/api.h"

namespace {

using namespace xinfer;
using namespace xinfer::triton;

constexpr int device = 1;

template <class... Arguments>
void cuda(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...) == 0) return;
  throw Failure(Code::internal, std::string("the relay's ") + name + " failed");
}

/** Runs `work` with the device's context current. */
template <class Work>
void on_device(Work work) {
  void* context;
  cuda("cuInit", 0u);
  cuda("cuDevicePrimaryCtxRetain", &context, device);
  cuda("cuCtxPushCurrent_v2", context);
  work();
  cuda("cuCtxSynchronize");
  cuda("cuCtxPopCurrent_v2", &context);
}

Error* allocate(Allocator*, Text, size_t size, Memory, int64_t, void*, void** data, void**, Memory* memory,
                int64_t* id) {
  *memory = Memory::gpu;
  *id = device;
  return to_error(attempt([&] { on_device([&] { cuda("cuMemAlloc_v2", data, size); }); }));
}

Error* deallocate(Allocator*, void* data, void*, size_t, Memory, int64_t) {
  return to_error(attempt([&] { on_device([&] { cuda("cuMemFree_v2", data); }); }));
}

void relay(Server* server, Request* request, Response* response) {
  Text name;
  Datatype datatype;
  Dims shape;
  uint32_t rank, parts;
  uint64_t size;
  const void* data;
  Memory memory = Memory::cpu;
  int64_t id = 0;
  Input* input = get<Input*>(request_input, request, 0u);
  input_properties(input, &name, &datatype, &shape, &rank, &size, &parts);
  input_part(input, 0, &data, &size, &memory, &id);
  char* on_gpu;
  on_device([&] {
    cuda("cuMemAlloc_v2", &on_gpu, size);
    cuda("cuMemcpyHtoD_v2", on_gpu, data, size);
  });

  static Allocator* allocator = nullptr;
  if (!allocator) allocator_new(&allocator, allocate, deallocate, nullptr);
  std::promise<CallResponse*> answered;
  CallRequest* call;
  call_new(&call, server, "echo", latest_version);
  call_add_input(call, name, datatype, shape, rank);
  call_add_input_part(call, name, on_gpu, 4, Memory::gpu, device);
  call_add_input_part(call, name, on_gpu + 4, size - 4, Memory::gpu, device);
  call_on_release(call, [](CallRequest* released, uint32_t, void*) { call_delete(released); }, nullptr);
  const auto answer = [](CallResponse* reply, uint32_t, void* promise) {
    std::promise<CallResponse*>(std::move(*static_cast<std::promise<CallResponse*>*>(promise))).set_value(reply);
  };
  call_on_response(call, allocator, nullptr, answer, &answered);
  std::future<CallResponse*> future = answered.get_future();
  call_start(server, call, nullptr);
  const OwnedCallResponse reply(future.get());
  reply_throw_error(reply.get());

  uint64_t reply_rank;
  void *record, *target;
  reply_output(reply.get(), 0, &name, &datatype, &shape, &reply_rank, &data, &size, &memory, &id, &record);
  Output* output;
  output_new(response, &output, name, datatype, shape, reply_rank);
  memory = Memory::cpu;
  output_buffer(output, &target, size, &memory, &id);
  on_device([&] { cuda("cuMemcpyDtoH_v2", target, data, size); });
}

}  // namespace

extern "C" __attribute__((visibility("default")))
Error* TRITONBACKEND_ModelInstanceExecute(Instance* instance, Request** requests, uint32_t) {
  const OwnedRequest request(requests[0]);
  const auto factory = create<OwnedFactory>(factory_new, request.get());
  auto response = create<OwnedResponse>(response_new, factory.get());
  Server* server = get<Server*>(model_server, get<Model*>(instance_model, instance));
  const OwnedError error(to_error(attempt([&] { relay(server, request.get(), response.get()); })));
  response_send(response.release(), final_response, error.get());
  return nullptr;
}
