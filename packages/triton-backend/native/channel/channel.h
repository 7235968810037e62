#pragma once

#include <deque>
#include <functional>

#include "frame_reader.h"
#include "frame_writer.h"

namespace xinfer {

/**
 * The host's end of the socket and the pool. Any thread may send, and sending never blocks, so a process that has
 * stopped reading holds up none of Triton's threads. One thread does everything else.
 */
class Channel {
 public:
  explicit Channel(bool with_pool);

  /** The process's end of the socket. */
  Descriptor take_other_end() { return std::move(other_end_); }
  /** Null if every tensor crosses the socket. */
  Pool* pool() const { return pool_.get(); }
  Slot allocate(size_t size) { return pool_ ? pool_->allocate(size) : Slot(); }

  /** Does nothing once the channel is closed. */
  void send(FrameWriter&& frame);
  /** Sends two frames with one write, so that the process wakes once. */
  void send(FrameWriter&& first, FrameWriter&& second);
  /** Tells the process that we have finished with these tensors. That is not worth waking it, so it may wait. */
  void free_slots(const Tensors& tensors);
  /** Sends what `free_slots` left for the next frame to take along. */
  void send_held() { send_bytes({}); }
  /** Makes `wait` return. */
  void wake();
  bool is_closed();

  /** What `wait` found ready to read. */
  struct Ready {
    bool frames, other;
  };
  /** Waits for frames or for `other`, and meanwhile writes what could not be sent at once. -1 is no time limit. */
  Ready wait(int other, int timeout_ms);
  /** Handles the frames that have arrived. Returns false when no more can. */
  bool receive(const std::function<void(const Message&)>& handle);
  void close();

 private:
  void send_bytes(std::string bytes);
  void flush();

  const std::shared_ptr<Pool> pool_;
  const Descriptor alarm_;
  Descriptor socket_, other_end_;
  FrameSplitter splitter_;
  std::mutex mutex_;
  std::string held_;
  std::deque<std::string> unsent_;
  size_t sent_of_first_ = 0;
};

}  // namespace xinfer
