#pragma once

#include <unistd.h>

#include <utility>

#include "failure.h"

namespace xinfer {

/** Owns a file descriptor. */
class Descriptor {
 public:
  Descriptor() = default;
  /** Takes the result of a system call, and throws if that failed. */
  Descriptor(int number, const char* what) : number_(number) {
    if (number < 0) throw system_failure(std::string("cannot create ") + what);
  }
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  /** -1 when there is none, which `poll` skips. */
  int get() const { return number_; }

 private:
  int number_ = -1;
};

}  // namespace xinfer
