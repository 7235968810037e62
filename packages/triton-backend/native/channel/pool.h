#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "../base/descriptor.h"
#include "format.h"

namespace xinfer {

class Pool;

/** A run of the pool that the host has allocated, or none. It keeps the pool mapped. */
class Slot {
 public:
  Slot() = default;
  Slot(std::shared_ptr<Pool> pool, uint32_t number) : pool_(std::move(pool)), number_(number) {}
  Slot(Slot&&) = default;
  Slot& operator=(Slot other) noexcept;
  ~Slot();

  explicit operator bool() const { return pool_ != nullptr; }
  uint32_t number() const { return number_; }
  char* data() const;
  /** Leaves it allocated until the model process frees it. */
  void hand_over() { pool_.reset(); }

 private:
  std::shared_ptr<Pool> pool_;
  uint32_t number_ = 0;
};

/**
 * The memory that the host shares with one model process. The records are in our own heap, so nothing that the
 * process writes can mislead us. Any thread may use it.
 */
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  Pool();
  ~Pool();

  int descriptor() const { return file_.get(); }
  std::string_view memory() const { return {base_, pool_bytes}; }
  /** The lowest run that fits, so that warm pages serve call after call. None for a small tensor, or when full. */
  Slot allocate(size_t size);
  /** Returns whether the slot was in use. */
  bool free(uint32_t slot);
  /** Gives back the free pages above every slot that was allocated since the last time. */
  void trim();
  /** Whether a later `trim` may have something to give back. */
  bool needs_trim();

 private:
  friend class Slot;

  Descriptor file_;
  char* base_;
  std::mutex mutex_;
  // Both map the first unit of a run to the one after its last.
  std::map<uint32_t, uint32_t> free_, used_;
  uint32_t touched_end_ = 0, recent_end_ = 0;
};

}  // namespace xinfer
