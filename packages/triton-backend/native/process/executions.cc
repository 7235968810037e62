#include "executions.h"

namespace xinfer {
namespace {

/** A time that the process reported, kept between two of our own. */
Time reported_time(double milliseconds, Time earliest, Time latest) {
  const std::chrono::duration<double, std::milli> time(milliseconds);
  if (!(time > earliest.time_since_epoch())) return earliest;
  return time < latest.time_since_epoch() ? Time(std::chrono::duration_cast<Clock::duration>(time)) : latest;
}

}  // namespace

void Executions::add(Execution execution) {
  was_served_ = was_served_ || model_.is_served();
  const Time start = execution.start;
  OpenExecution& open = open_[execution.id] = {execution.instance, {start, start, start}, start, {}, false};
  for (auto& [id, job] : execution.jobs) {
    open.jobs.push_back(id);
    jobs_.emplace(id, OpenJob{std::move(job), execution.id});
  }
}

void Executions::on_response(uint32_t id, const message::Response& response) {
  const auto found = jobs_.find(id);
  if (found != jobs_.end()) found->second.job.respond(response);
  channel_->free_slots(response.outputs);
  channel_->free_slots(response.states);
  if (found == jobs_.end() || !model_.decoupled) return;

  OpenJob& open = found->second;
  open_.at(open.execution).progress = Clock::now();
  int64_t size = 0;
  for (const Tensor& output : response.outputs) size += output.data.size();
  open.credit_owed += std::max(size, least_weight);
  if (open.credit_owed < credit_window / 2 && size < credited_at_once_from) return;
  channel_->send(std::move(FrameWriter(Type::credit, id).i64(std::exchange(open.credit_owed, 0))));
}

void Executions::on_end(uint32_t id, const message::End& end) {
  const auto ended = jobs_.extract(id);
  if (!ended) return;
  OpenExecution& execution = open_.at(ended.mapped().execution);
  const Time now = execution.progress = Clock::now();
  Timing& timing = execution.timing;
  timing.compute_start = reported_time(end.compute_start_ms, timing.start, now);
  timing.compute_end = reported_time(end.compute_end_ms, timing.compute_start, now);
  execution.has_succeeded |= ended.mapped().job.end(end, timing);
}

bool Executions::on_executed(uint32_t id, const message::Executed& executed) {
  const auto ended = open_.extract(id);
  if (!ended) return false;
  const OpenExecution& execution = ended.mapped();
  for (const uint32_t job : execution.jobs) jobs_.erase(job);
  waits_->close(id);
  if (execution.has_succeeded) {
    const auto& [start, compute_start, compute_end] = execution.timing;
    triton::report_batch(execution.instance, std::max(executed.batch_size, 1u), nanoseconds(start),
                         nanoseconds(compute_start), nanoseconds(compute_end), nanoseconds(Clock::now()));
  }
  return true;
}

void Executions::on_infer(uint32_t id, const message::Infer& infer) {
  const auto parent = jobs_.find(infer.parent);
  if (parent == jobs_.end()) {
    channel_->free_slots(infer.inputs);
    return channel_->send(end_frame(id, Failure(Code::cancelled, "the calling request has ended")));
  }
  const OpenJob& open = parent->second;
  open_.at(open.execution).progress = Clock::now();
  const auto call = std::make_shared<Call>(id, Caller{channel_, waits_, open.execution, open.job.trace()});
  if (!calls_.emplace(id, call).second) throw broken_frame("two calls have the same id");
  call->start(model_.server, infer);
}

void Executions::on_credit(uint32_t id, const message::Credit& credit) {
  if (const auto call = calls_.find(id); call != calls_.end()) call->second->grant(credit.weight);
}

void Executions::on_cancel(uint32_t id, const message::Cancel& cancel) {
  const auto call = calls_.find(id);
  if (call != calls_.end()) call->second->cancel(cancel.error.value_or(Failure(Code::cancelled, "cancelled")));
}

void Executions::supervise(Time now) {
  for (auto& [id, open] : jobs_) {
    if (open.was_told_to_stop || !open.job.is_cancelled()) continue;
    open.was_told_to_stop = true;
    channel_->send(std::move(FrameWriter(Type::cancel, id).error(Failure(Code::cancelled, "the caller cancelled"))));
  }
  for (auto entry = calls_.begin(); entry != calls_.end();) {
    Call& call = *entry->second;
    if (const auto caller = open_.find(call.execution()); caller != open_.end()) {
      caller->second.progress = std::max(caller->second.progress, call.last_activity());
    } else if (!call.has_ended()) {
      call.cancel(Failure(Code::cancelled, "the calling request has ended"));
    }
    entry = call.has_ended() ? calls_.erase(entry) : std::next(entry);
  }
  for (auto& [id, execution] : open_) check_progress(id, execution, now);
  check_unloading(now);
}

void Executions::check_progress(uint32_t id, OpenExecution& execution, Time now) {
  const Duration limit = model_.backend.settings.execution_timeout;
  if (now - execution.progress < limit) return;
  const std::string advice = "; raise --backend-config=node,execution-timeout-ms if it needs longer";
  // A model that waits for another is not at fault. Its calls fail, which also breaks a cycle through another backend.
  for (const auto& [call_id, call] : calls_) {
    if (call->execution() != id) continue;
    call->cancel(Failure(Code::deadline_exceeded, "the call had no response for " + describe(limit) + advice));
    execution.progress = now;
  }
  if (execution.progress != now) throw Failure(Code::internal, "it was stuck for " + describe(limit) + advice);
}

// Triton finalizes a model only after its last request, with no warning. An endless stream would keep it loaded.
void Executions::check_unloading(Time now) {
  if (!was_served_ || open_.empty() || model_.is_served()) return unloading_since_.reset();
  if (!unloading_since_) unloading_since_ = now;
  const Duration limit = model_.backend.settings.unload_timeout;
  if (now - *unloading_since_ < limit) return;
  throw Failure(Code::internal, "it was still busy " + describe(limit) + " after its model was unloaded");
}

void Executions::fail_all(const Failure& failure) {
  for (const auto& [id, call] : calls_) call->cancel(failure);
  for (auto& [id, open] : jobs_) open.job.fail(failure);
  calls_.clear();
  jobs_.clear();
  open_.clear();
}

}  // namespace xinfer
