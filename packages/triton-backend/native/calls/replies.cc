#include "replies.h"

#include "../triton/buffers.h"
#include "../triton/values.h"

namespace xinfer {
namespace {

struct ReplyBuffer {
  Slot slot;
  std::unique_ptr<char[]> heap;
};

triton::Error* allocate_reply(triton::Allocator*, triton::Text, size_t size, triton::Memory, int64_t, void* channel,
                              void** data, void** record, triton::Memory* memory, int64_t* device) {
  *data = *record = nullptr;
  *memory = triton::Memory::cpu;
  *device = 0;
  // Triton does not give back a buffer that is null.
  if (size == 0) return nullptr;
  return triton::to_error(attempt([&] {
    auto buffer = std::make_unique<ReplyBuffer>();
    buffer->slot = static_cast<Channel*>(channel)->allocate(size);
    if (!buffer->slot) buffer->heap.reset(new char[size]);
    *data = buffer->slot ? buffer->slot.data() : buffer->heap.get();
    *record = buffer.release();
  }));
}

triton::Error* free_reply(triton::Allocator*, void*, void* record, size_t, triton::Memory, int64_t) {
  delete static_cast<ReplyBuffer*>(record);
  return nullptr;
}

size_t write_reply_output(FrameWriter& frame, triton::CallResponse* response, uint32_t index) {
  triton::Text name;
  triton::Datatype datatype;
  triton::Dims shape;
  uint64_t rank;
  const void* data;
  size_t size;
  triton::Location location;
  void* record;
  triton::reply_output(response, index, &name, &datatype, &shape, &rank, &data, &size, &location.memory,
                       &location.device, &record);
  frame.tensor(name, datatype, shape, rank);
  if (auto* buffer = static_cast<ReplyBuffer*>(record); buffer && buffer->slot) {
    frame.in_pool(std::move(buffer->slot), size);
  } else {
    triton::read_buffer(frame.in_frame(size), data, size, location);
  }
  return size;
}

}  // namespace

triton::Allocator* reply_allocator() {
  // Never deleted: a response may come back after the model that asked for it has been unloaded.
  static triton::Allocator* const allocator = [] {
    triton::Allocator* created;
    triton::allocator_new(&created, allocate_reply, free_reply, nullptr);
    return created;
  }();
  return allocator;
}

size_t write_reply(FrameWriter& frame, triton::CallResponse* response) {
  triton::Text model;
  int64_t version;
  triton::reply_model(response, &model, &version);
  frame.error({}).text(model).text(std::to_string(version));
  triton::write_parameters(frame, response);
  const auto count = triton::get<uint32_t>(triton::reply_output_count, response);
  frame.u32(count);
  size_t size = 0;
  for (uint32_t index = 0; index < count; index++) size += write_reply_output(frame, response, index);
  frame.u32(0);  // No states.
  return size;
}

}  // namespace xinfer
