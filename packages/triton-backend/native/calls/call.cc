#include "call.h"

#include <algorithm>

#include "../triton/values.h"
#include "replies.h"

namespace xinfer {

void Call::start(triton::Server* server, const message::Infer& infer) {
  stream_ = infer.stream;
  for (const Tensor& input : infer.inputs) {
    if (input.slot) input_slots_.push_back(*input.slot);
  }
  self_ = shared_from_this();
  const Outcome failure = attempt([&] {
    prepare(server, infer);
    caller_.waits->start_waiting(caller_.execution, id_, std::string(infer.model));
    auto* trace = caller_.trace ? triton::get<triton::Trace*>(triton::trace_new_child, caller_.trace) : nullptr;
    triton::call_start(server, request_.get(), trace);
  });
  if (!failure) return;
  // Triton has not taken the request, and makes neither callback.
  outcome_ = failure;
  on_release();
  on_response(nullptr, true);
}

void Call::prepare(triton::Server* server, const message::Infer& infer) {
  using namespace triton;
  const std::string model = c_text(infer.model);
  const int64_t version = parse_version(infer.version);
  request_ = create<OwnedCallRequest>(call_new, server, model.c_str(), version);
  if (!stream_ && is_decoupled(server, model, version)) {
    throw Failure(Code::unimplemented, "model " + quote(model) + " is decoupled; call it with inferStream");
  }
  CallRequest* request = request_.get();
  if (!infer.request_id.empty()) call_set_id(request, c_text(infer.request_id).c_str());
  set_parameters(request, infer.parameters);
  add_inputs(infer.inputs);
  for (const std::string_view name : infer.output_names) call_add_output(request, c_text(name).c_str());
  if (infer.sequence_id.tag == Tag::text) call_set_sequence_text(request, c_text(infer.sequence_id.text).c_str());
  if (infer.sequence_id.bits) call_set_sequence_number(request, infer.sequence_id.bits);
  call_set_sequence_flags(request, infer.sequence_flags);
  if (infer.priority.bits) call_set_priority(request, infer.priority.bits);
  if (infer.queue_timeout.bits) call_set_timeout(request, infer.queue_timeout.bits);

  const auto release = [](CallRequest*, uint32_t flags, void* call) {
    if (flags & release_for_good) attempt([&] { static_cast<Call*>(call)->on_release(); });
  };
  const auto respond = [](CallResponse* response, uint32_t flags, void* call) {
    attempt([&] { static_cast<Call*>(call)->on_response(OwnedCallResponse(response), flags & final_response); });
  };
  call_on_release(request, release, this);
  call_on_response(request, reply_allocator(), caller_.channel.get(), respond, this);
}

void Call::add_inputs(const Tensors& inputs) {
  for (const Tensor& input : inputs) {
    const std::string name = triton::c_text(input.name);
    // A tensor in the pool is read in place, and its slot is freed when Triton releases the request.
    const std::string_view data = input.slot ? input.data : input_copies_.emplace_back(input.data);
    triton::call_add_input(request_.get(), name.c_str(), input.datatype, input.shape.data(), input.shape.size());
    triton::call_add_input_part(request_.get(), name.c_str(), data.data(), data.size(), triton::Memory::cpu, 0);
  }
}

void Call::on_release() {
  for (const uint32_t slot : input_slots_) caller_.channel->send(FrameWriter(Type::free, slot));
  input_copies_.clear();
  std::shared_ptr<Call> last;
  const std::lock_guard lock(mutex_);
  released_ = true;
  last = let_go_if_done();
}

void Call::on_response(triton::OwnedCallResponse response, bool is_final) {
  std::optional<Reply> reply;
  const Outcome failure = attempt([&] {
    if (!response) return;
    triton::reply_throw_error(response.get());
    FrameWriter frame(Type::response, id_);
    const int64_t size = write_reply(frame, response.get());
    reply = Reply{std::move(frame), std::max(size, least_weight)};
  });
  response.reset();

  std::shared_ptr<Call> last;
  const std::lock_guard lock(mutex_);
  last_activity_ = Clock::now();
  if (reply && !ended_ && !outcome_) waiting_.push_back(std::move(*reply));
  if (failure && !outcome_) outcome_ = failure;
  // As for any client, the first error ends a stream.
  if (failure && !is_final) attempt([&] { triton::call_cancel(request_.get()); });
  finished_ |= is_final;
  pass_on();
  last = let_go_if_done();
}

void Call::grant(int64_t weight) {
  const std::lock_guard lock(mutex_);
  outstanding_ -= std::clamp<int64_t>(weight, 0, outstanding_);
  pass_on();
}

void Call::cancel(const Failure& reason) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  if (!finished_) attempt([&] { triton::call_cancel(request_.get()); });
  waiting_.clear();
  end(reason);
}

// Triton cannot slow a sender, so responses that the process has no credit for wait here.
void Call::pass_on() {
  const bool is_complete = finished_ || outcome_;
  if (ended_ || (!stream_ && !is_complete)) return;
  if (is_complete) caller_.waits->stop_waiting(caller_.execution, id_);
  while (!waiting_.empty() && (!stream_ || outstanding_ < credit_window)) {
    Reply reply = std::move(waiting_.front());
    waiting_.pop_front();
    outstanding_ += reply.weight;
    if (is_complete && waiting_.empty()) {
      ended_ = true;
      return caller_.channel->send(std::move(reply.frame), end_frame(id_, outcome_));
    }
    caller_.channel->send(std::move(reply.frame));
  }
  if (is_complete && waiting_.empty()) end(outcome_);
}

void Call::end(const Outcome& outcome) {
  ended_ = true;
  caller_.waits->stop_waiting(caller_.execution, id_);
  caller_.channel->send(end_frame(id_, outcome));
}

/** Gives up the reference to itself, for the caller to drop once it has unlocked. */
std::shared_ptr<Call> Call::let_go_if_done() {
  if (!released_ || !finished_) return nullptr;
  // A request keeps its model from unloading.
  request_.reset();
  return std::move(self_);
}

bool Call::has_ended() {
  const std::lock_guard lock(mutex_);
  return ended_;
}

Time Call::last_activity() {
  const std::lock_guard lock(mutex_);
  return last_activity_;
}

}  // namespace xinfer
