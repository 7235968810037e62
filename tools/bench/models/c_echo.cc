// A backend that copies its input to its output inside Triton: what a request costs with no model process at all.
#include <cstring>

#include "triton/api.h"

using namespace xinfer::triton;

extern "C" __attribute__((visibility("default")))
Error* TRITONBACKEND_ModelInstanceExecute(Instance*, Request** requests, uint32_t) {
  const OwnedRequest request(requests[0]);
  const auto factory = create<OwnedFactory>(factory_new, request.get());
  auto response = create<OwnedResponse>(response_new, factory.get());
  Text name;
  Datatype datatype;
  Dims shape;
  uint32_t rank, parts;
  uint64_t size;
  Input* input = get<Input*>(request_input, request.get(), 0u);
  input_properties(input, &name, &datatype, &shape, &rank, &size, &parts);

  Output* output;
  void* buffer;
  Memory memory = Memory::cpu;
  int64_t device = 0;
  output_new(response.get(), &output, "OUTPUT0", datatype, shape, rank);
  output_buffer(output, &buffer, size, &memory, &device);
  char* target = static_cast<char*>(buffer);
  for (uint32_t index = 0; index < parts; index++, target += size) {
    const void* part;
    input_part(input, index, &part, &size, &memory, &device);
    std::memcpy(target, part, size);
  }
  response_send(response.release(), final_response, nullptr);
  return nullptr;
}
