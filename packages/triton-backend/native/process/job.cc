#include "job.h"

#include <algorithm>

#include "../triton/buffers.h"

namespace xinfer {
namespace {

void write_input(FrameWriter& frame, triton::Input* input, Channel& channel) {
  triton::Text name;
  triton::Datatype datatype;
  triton::Dims shape;
  uint32_t rank, parts;
  uint64_t size;
  triton::input_properties(input, &name, &datatype, &shape, &rank, &size, &parts);
  frame.tensor(name, datatype, shape, rank);
  Slot slot = channel.allocate(size);
  char* target = slot ? frame.in_pool(std::move(slot), size) : frame.in_frame(size);
  for (uint32_t index = 0; index < parts; index++) {
    const void* part;
    uint64_t part_size;
    triton::Location location;
    triton::input_part(input, index, &part, &part_size, &location.memory, &location.device);
    if (part_size > size) throw Failure(Code::internal, "input " + quote(name) + " is larger than Triton said");
    triton::read_buffer(target, part, part_size, location);
    target += part_size;
    size -= part_size;
  }
}

/** Creates an output or a state, and copies a tensor into it. */
template <class Target, class Create, class GetBuffer>
Target* store(const Tensor& tensor, const Create& create, const GetBuffer& get_buffer) {
  Target* target;
  create(&target, triton::c_text(tensor.name).c_str(), tensor.datatype, tensor.shape.data(), tensor.shape.size());
  void* buffer = nullptr;
  triton::Location location;
  get_buffer(target, &buffer, tensor.data.size(), &location.memory, &location.device);
  triton::write_buffer(buffer, tensor.data.data(), tensor.data.size(), location);
  return target;
}

}  // namespace

Job::Job(const ModelFacts& model, triton::Instance* instance, triton::Request* request) noexcept
    : model_(model), instance_(instance), request_(request) {
  attempt([&] { factory_ = triton::create<triton::OwnedFactory>(triton::factory_new, request); });
}

Job::~Job() {
  if (request_) fail(Failure(Code::internal, "model " + quote(model_.name) + " left the request unanswered"));
}

void Job::write(FrameWriter& frame, uint32_t id, Channel& channel) const {
  using namespace triton;
  Request* request = request_.get();
  frame.u32(id).text(get<Text>(request_id, request));
  write_parameters(frame, request);
  const auto inputs = get<uint32_t>(request_input_count, request);
  frame.u32(inputs);
  for (uint32_t index = 0; index < inputs; index++) {
    write_input(frame, get<Input*>(request_input, request, index), channel);
  }
  const auto outputs = get<uint32_t>(request_output_count, request);
  frame.u32(outputs);
  for (uint32_t index = 0; index < outputs; index++) frame.text(get<Text>(request_output_name, request, index));
  write_sequence(frame);
  frame.f64(0);  // Triton does not pass a deadline on.
  Trace* traced = trace();
  frame.text(traced && trace_context.exists() ? get<Text>(trace_context, traced) : "");
  frame.u32(0).u8(false);  // The process works out the batch size, and whether it may reschedule.
}

void Job::write_sequence(FrameWriter& frame) const {
  using namespace triton;
  uint64_t number = 0;
  // The only way to learn that an id is text is to fail to read it as a number.
  const bool is_text = attempt([&] { request_sequence_number(request_.get(), &number); }).has_value();
  const std::string_view text = is_text ? get<Text>(request_sequence_text, request_.get()) : "";
  if (number == 0 && text.empty()) return void(frame.tag(Tag::absent));
  is_text ? frame.tag(Tag::text).text(text) : frame.tag(Tag::natural).u64(number);
  frame.u8(get<uint32_t>(request_sequence_flags, request_.get()) & 3);
}

bool Job::is_cancelled() const { return triton::get<bool>(triton::factory_is_cancelled, factory_.get()); }

triton::Trace* Job::trace() const {
  triton::Trace* trace = nullptr;
  // A Triton that was built without tracing gives an error.
  attempt([&] { triton::request_trace(request_.get(), &trace); });
  return trace;
}

void Job::respond(const message::Response& response) {
  if (response_) throw broken_frame("a model that is not decoupled responds twice");
  response_ = triton::create<triton::OwnedResponse>(triton::response_new, factory_.get());
  const Outcome failure = response.error ? response.error : attempt([&] { fill(response); });
  if (model_.decoupled) return send(0, failure);
  refusal_ = failure;
}

void Job::fill(const message::Response& response) {
  using namespace triton;
  set_parameters(response_.get(), response.parameters);
  const auto new_output = [&](Output** output, auto... rest) { output_new(response_.get(), output, rest...); };
  const auto new_state = [&](State** state, auto... rest) { state_new(state, request_.get(), rest...); };
  for (const Tensor& output : response.outputs) {
    const auto reshaped = model_.reshaped_ranks.find(output.name);
    if (reshaped != model_.reshaped_ranks.end() && reshaped->second != output.shape.size()) {
      throw Failure(Code::internal, "output " + quote(output.name) + " does not have the rank of its reshape");
    }
    store<Output>(output, new_output, output_buffer);
  }
  for (const Tensor& state : response.states) {
    State* stored = store<State>(state, new_state, state_buffer);
    if (std::find(states_.begin(), states_.end(), stored) == states_.end()) states_.push_back(stored);
  }
}

bool Job::end(const message::End& end, const Timing& timing) {
  Outcome failure = end.error ? end.error : refusal_;
  if (!failure) {
    failure = attempt([&] {
      for (triton::State* state : states_) triton::state_commit(state);
      if (end.rescheduled) {
        triton::request_release(request_.get(), triton::release_to_queue);
        request_.release();
      } else if (!model_.decoupled && !response_) {
        throw Failure(Code::internal, "model " + quote(model_.name) + " ended the request without a response");
      }
    });
  }
  finish(failure, timing);
  return !failure;
}

void Job::fail(const Failure& failure) { finish(failure, {start_, start_, Clock::now()}); }

void Job::finish(const Outcome& outcome, const Timing& timing) {
  if (!request_) return;
  // First, so that a client that has its response also finds it counted.
  attempt([&] {
    triton::report_request(instance_, request_.get(), !outcome, nanoseconds(start_), nanoseconds(timing.compute_start),
                           nanoseconds(timing.compute_end), nanoseconds(Clock::now()));
  });
  send(triton::final_response, outcome);
  factory_.reset();
  request_.reset();
}

// A response that was begun is sent even with an error, because the gRPC front end has already queued a message for it.
void Job::send(uint32_t flags, const Outcome& outcome) {
  using namespace triton;
  const Outcome failure = attempt([&] {
    if (!response_ && !outcome) return factory_send_flags(factory_.get(), flags);
    if (!response_) response_ = create<OwnedResponse>(response_new, factory_.get());
    const OwnedError error(to_error(outcome));
    response_send(response_.release(), flags, error.get());
  });
  if (failure) model_.log(LogLevel::error, "cannot send a response: " + failure->message);
}

}  // namespace xinfer
