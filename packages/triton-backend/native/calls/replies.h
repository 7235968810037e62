// The responses of other models. Triton writes a large output straight into the calling process's pool.
#pragma once

#include "../channel/channel.h"
#include "../triton/api.h"

namespace xinfer {

/** Allocates outputs for the `Channel` that a request gives as its argument. */
triton::Allocator* reply_allocator();

/** Writes the fields of a `response`, and gives the bytes of its outputs. The frame takes over their slots. */
size_t write_reply(FrameWriter& frame, triton::CallResponse* response);

}  // namespace xinfer
