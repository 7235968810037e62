#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace xinfer {

/** CLOCK_MONOTONIC, which Triton's statistics and the channel's times also use. */
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = std::chrono::milliseconds;
using namespace std::chrono_literals;

inline uint64_t nanoseconds(Time time) { return std::chrono::nanoseconds(time.time_since_epoch()).count(); }

inline std::string describe(Duration duration) { return std::to_string(duration.count()) + " ms"; }

}  // namespace xinfer
