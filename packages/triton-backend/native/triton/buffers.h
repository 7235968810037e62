// Copies to and from Triton's buffers. Any of them may lie in GPU memory, whatever was asked for.
#pragma once

#include "api.h"

namespace xinfer::triton {

/** Where a buffer lies. It starts as our wish, and Triton overwrites it with the truth. */
struct Location {
  Memory memory = Memory::cpu;
  int64_t device = 0;
};

void read_buffer(void* target, const void* buffer, size_t size, Location location);
void write_buffer(void* buffer, const void* source, size_t size, Location location);

}  // namespace xinfer::triton
