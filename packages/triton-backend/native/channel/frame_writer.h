#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "../base/failure.h"
#include "format.h"
#include "pool.h"

namespace xinfer {

/** Builds one frame. The slots that it names are freed with it, unless it is sent. */
class FrameWriter {
 public:
  FrameWriter(Type type, uint32_t id) {
    bytes_.reserve(256);
    u32(0).u8(static_cast<uint8_t>(type)).u32(id);
  }

  FrameWriter& u8(uint8_t value) { return number(value); }
  FrameWriter& u32(uint32_t value) { return number(value); }
  FrameWriter& i64(int64_t value) { return number(value); }
  FrameWriter& u64(uint64_t value) { return number(value); }
  FrameWriter& f64(double value) { return number(value); }
  FrameWriter& tag(Tag value) { return number(value); }
  FrameWriter& text(std::string_view value) { return u32(value.size()).raw(value); }

  FrameWriter& raw(std::string_view value) {
    check_room(value.size());
    bytes_.append(value);
    return *this;
  }

  FrameWriter& error(const Outcome& outcome) {
    return outcome ? number(outcome->code).text(outcome->message) : number(Code::ok);
  }

  /** Starts a tensor, which `in_frame` or `in_pool` completes. */
  FrameWriter& tensor(std::string_view name, uint8_t datatype, const int64_t* shape, size_t rank) {
    text(name).u8(datatype).u32(rank);
    for (size_t axis = 0; axis < rank; axis++) i64(shape[axis]);
    return *this;
  }

  /** Gives the room for the data, which must be filled before anything more is written. */
  char* in_frame(size_t size) {
    number(Place::frame).u32(size).check_room(size);
    bytes_.resize(bytes_.size() + size);
    return bytes_.data() + bytes_.size() - size;
  }

  char* in_pool(Slot slot, size_t size) {
    number(Place::pool).u32(slot.number()).u32(size);
    return slots_.emplace_back(std::move(slot)).data();
  }

  /** Runs `write`, and takes back what it wrote if it throws. */
  template <class Write>
  Outcome all_or_nothing(Write&& write) {
    const size_t size = bytes_.size(), slots = slots_.size();
    Outcome failure = attempt(write);
    if (failure) {
      bytes_.resize(size);
      slots_.resize(slots);
    }
    return failure;
  }

  /** Overwrites the first field, for a count that is known only in the end. */
  void set_count(uint32_t count) { std::memcpy(&bytes_[header_bytes], &count, sizeof count); }

  /** The bytes to send. From here on the reader frees the slots. */
  std::string finish() && {
    const uint32_t length = bytes_.size() - sizeof length;
    std::memcpy(bytes_.data(), &length, sizeof length);
    for (Slot& slot : slots_) slot.hand_over();
    return std::move(bytes_);
  }

 private:
  static constexpr size_t header_bytes = 9;

  template <class Number>
  FrameWriter& number(Number value) {
    return raw({reinterpret_cast<const char*>(&value), sizeof value});
  }

  void check_room(size_t size) const {
    if (bytes_.size() + size <= largest_frame) return;
    throw Failure(Code::resource_exhausted, "the tensors are too large: a model process takes less than 2 GiB at once");
  }

  std::string bytes_;
  std::vector<Slot> slots_;
};

inline FrameWriter answer_frame(uint32_t id, std::string_view json) {
  return std::move(FrameWriter(Type::answer, id).text(json));
}

/** The frame that ends a call, or fails a question. */
inline FrameWriter end_frame(uint32_t id, const Outcome& outcome) {
  return std::move(FrameWriter(Type::end, id).error(outcome).u8(false).f64(0).f64(0));
}

}  // namespace xinfer
