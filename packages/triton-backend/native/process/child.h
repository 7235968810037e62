#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "../base/clock.h"
#include "../base/descriptor.h"

namespace xinfer {

/**
 * A running Node, and whatever it starts. All of them are killed when this object or Triton goes. The thread that
 * creates it must outlive it, because Linux ties the runtime's parent-death signal to that thread.
 */
class Child {
 public:
  /** `pool` is a descriptor, or -1. */
  Child(std::vector<std::string> command, const Descriptor& socket, int pool);
  Child(const Child&) = delete;
  ~Child();

  /** Its standard error, or -1 once that has closed. */
  int error_output() const { return error_output_.get(); }
  /** Passes on what it has printed there. Returns whether there was anything. */
  bool relay_error_output();
  /** The end of what it has printed there. */
  const std::string& last_words() const { return last_words_; }
  /** How it ended, as words that follow "it". Nothing if it is still running after `patience`. */
  std::optional<std::string> ending(Duration patience);

 private:
  void tie_to_triton();

  pid_t id_;
  Descriptor error_output_, lifeline_[2];
  std::string last_words_;
  bool out_of_memory_ = false;
};

}  // namespace xinfer
