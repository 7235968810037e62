#pragma once

#include "../base/clock.h"
#include "../channel/channel.h"
#include "model_facts.h"

namespace xinfer {

/** The times that Triton's statistics take. */
struct Timing {
  Time start, compute_start, compute_end;
};

/** One of Triton's requests. It gets exactly one final response and one release, even if the job is just dropped. */
class Job {
 public:
  Job(const ModelFacts& model, triton::Instance* instance, triton::Request* request) noexcept;
  Job(Job&&) = default;
  ~Job();

  /** Appends it to an `execute` frame. */
  void write(FrameWriter& frame, uint32_t id, Channel& channel) const;
  bool has_ended() const { return !request_; }
  bool is_cancelled() const;
  triton::Trace* trace() const;

  void respond(const message::Response& response);
  /** Ends it as the process asks. Returns whether it succeeded, or went back to the queue. */
  bool end(const message::End& end, const Timing& timing);
  /** Does nothing if it has ended. */
  void fail(const Failure& failure);

 private:
  void write_sequence(FrameWriter& frame) const;
  void fill(const message::Response& response);
  void send(uint32_t flags, const Outcome& outcome);
  void finish(const Outcome& outcome, const Timing& timing);

  const ModelFacts& model_;
  triton::Instance* const instance_;
  const Time start_ = Clock::now();
  triton::OwnedRequest request_;
  triton::OwnedFactory factory_;
  /** Unless the model is decoupled, its response and its states wait here for the end. */
  triton::OwnedResponse response_;
  std::vector<triton::State*> states_;
  Outcome refusal_;
};

}  // namespace xinfer
