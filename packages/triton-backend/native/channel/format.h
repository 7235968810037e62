// The numbers of the channel's format, which docs/channel.md describes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace xinfer {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied to and from frames as they lie in memory");

constexpr uint32_t channel_version = 1;
constexpr size_t largest_frame = INT32_MAX;

constexpr size_t pool_bytes = size_t{4} << 30;
constexpr size_t slot_unit = 64 << 10;
constexpr size_t pooled_from = 32 << 10;

constexpr int64_t credit_window = 4 << 20;
constexpr int64_t least_weight = 16 << 10;
constexpr int64_t credited_at_once_from = 1 << 10;

enum class Type : uint8_t {
  hello, load, loaded, initialize, initialized, is_ready, ping, finalize, answer, execute, response, end, executed,
  cancel, credit, free, infer, operation, log, metric, crash, drop_sequence, sources,
};

enum class Tag : uint8_t { absent, no, yes, integer, natural, real, text, bytes };

enum class Place : uint8_t { frame, pool };

}  // namespace xinfer
