// Everything that a model process sends passes through here, and none of it is trusted.
#pragma once

#include <memory>

#include "messages.h"

namespace xinfer {

/** What to throw when a process breaks the format. It ends that process. */
Failure broken_frame(const std::string& problem);

/** Reads a frame that has had its length removed. `pool` is the memory that its slots refer to. */
Message read_frame(std::string_view frame, std::string_view pool);

/** Cuts a stream into frames. It grows with the bytes that arrive, whatever length a frame claims. */
class FrameSplitter {
 public:
  /** Where to put more bytes, and how many fit. Frames that `next` gave are no longer valid. */
  std::pair<char*, size_t> room();
  void added(size_t count) { end_ += count; }
  /** The next whole frame, without its length. */
  std::optional<std::string_view> next();

 private:
  void move_to(size_t capacity);

  std::unique_ptr<char[]> buffer_;
  size_t capacity_ = 0, start_ = 0, end_ = 0;
};

}  // namespace xinfer
