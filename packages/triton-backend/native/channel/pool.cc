#include "pool.h"

#include <fcntl.h>
#include <sys/mman.h>

namespace xinfer {

Slot& Slot::operator=(Slot other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(number_, other.number_);
  return *this;
}

Slot::~Slot() {
  if (pool_) pool_->free(number_);
}

char* Slot::data() const { return pool_->base_ + number_ * slot_unit; }

Pool::Pool()
    : file_(memfd_create("xinfer-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING), "shared memory"),
      free_{{0, pool_bytes / slot_unit / 2}} {
  // Without the seal, a process that shrank the file would kill Triton at its next touch.
  if (ftruncate(descriptor(), pool_bytes) != 0 ||
      fcntl(descriptor(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw system_failure("cannot size shared memory");
  }
  void* mapped = mmap(nullptr, pool_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor(), 0);
  if (mapped == MAP_FAILED) throw system_failure("cannot map shared memory");
  madvise(mapped, pool_bytes, MADV_DONTDUMP);
  base_ = static_cast<char*>(mapped);
}

Pool::~Pool() { munmap(base_, pool_bytes); }

Slot Pool::allocate(size_t size) {
  if (size < pooled_from) return {};
  const size_t units = (size + slot_unit - 1) / slot_unit;
  const std::lock_guard lock(mutex_);
  for (const auto& run : free_) {
    const auto [start, run_end] = run;
    if (run_end - start < units) continue;
    const uint32_t end = used_[start] = start + units;
    if (end < run_end) free_[end] = run_end;
    free_.erase(start);
    recent_end_ = std::max(recent_end_, end);
    touched_end_ = std::max(touched_end_, end);
    return Slot(shared_from_this(), start);
  }
  return {};
}

bool Pool::free(uint32_t slot) {
  const std::lock_guard lock(mutex_);
  auto freed = used_.extract(slot);
  if (!freed) return false;
  if (const auto after = free_.extract(freed.mapped())) freed.mapped() = after.mapped();
  const auto run = free_.insert(std::move(freed)).position;
  if (run != free_.begin() && std::prev(run)->second == slot) {
    std::prev(run)->second = run->second;
    free_.erase(run);
  }
  return true;
}

void Pool::trim() {
  const std::lock_guard lock(mutex_);
  for (const auto& run : free_) {
    const size_t start = std::max(run.first, recent_end_), end = std::min(run.second, touched_end_);
    if (start < end) madvise(base_ + start * slot_unit, (end - start) * slot_unit, MADV_REMOVE);
  }
  touched_end_ = std::max(recent_end_, used_.empty() ? 0 : used_.rbegin()->second);
  recent_end_ = 0;
}

bool Pool::needs_trim() {
  const std::lock_guard lock(mutex_);
  return touched_end_ > 0;
}

}  // namespace xinfer
